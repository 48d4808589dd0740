// C objects as text for people, with the address of every part.
@local maxindent, maxstring;
@export(cptrstr, setmaxindent, setmaxstring);

maxindent = 8;
maxstring = 256;

@define setmaxindent(n) { maxindent = n; }
@define setmaxstring(n) { maxstring = n; }

@defloc strip(t) { return istypedef(t) && typedeftype(t) ? strip(typedeftype(t)) : t; }
@defloc target(p) { return strip(subtype(@typeof(p))); }
@defloc ischar(t) { return isbase(t) && (baseid(t) == "char" || baseid(t) == "unsigned char"); }
@defloc part(p, offset, t) { return {mkctype_ptr(t, nsptr(domof(p)))}((char*)p + offset); }

@defloc quoted(s)
{
	if(maxstring >= 0 && length(s) > maxstring)
		return sprintfa("%a...", substr(s, 0, maxstring));
	return sprintfa("%a", s);
}

// guarded returns the text that f gives, or else says why it failed.
@defloc guarded(f) { return applyk(f, copy, @lambda(message) { sprintfa("<%s>", message); }, []); }

@define cptrstr(start)
{
	@local seen;

	@defloc line(depth, p, label, f)
	{
		return sprintfa("%*s0x%x %s = %s\n", 2 * depth + 2, "", p, label, guarded(f));
	}
	@defloc braces(depth, f)
	{
		if(maxindent >= 0 && depth >= maxindent)
			return "{ ... }";
		return sprintfa("{\n%s%*s}", join(f()), 2 * depth, "");
	}
	@defloc member(p, f, depth)
	{
		@local t;
		t = fieldtype(f);
		if(isnil(fieldoff(f)) || isbitfield(t) && !fieldid(f))
			return "";
		return line(depth, (char*)p + fieldoff(f), sprintfa("%t", f), @lambda() {
			if(isbitfield(t))
				return sprintfa("%e", compile(#arrow(#val(p), #id(fieldid(f))))());
			return object(part(p, fieldoff(f), t), depth + 1);
		});
	}
	@defloc pointer(p, depth)
	{
		@local t, key;
		t = target(p);
		key = [p, t];
		if(isvoid(t) || isfunc(t) || isundeftype(t))
			return sprintfa("0x%x", p);
		if(!ismapped(p, 1))
			return sprintfa("0x%x (not mapped)", p);
		if(ischar(t))
			return sprintfa("0x%x %s", p, guarded(@lambda() { quoted(stringof(p)); }));
		if(seen[key])
			return sprintfa("0x%x (shown above)", p);
		seen[key] = 1;
		return sprintfa("0x%x -> %s", p, object(p, depth));
	}
	@defloc object(p, depth)
	{
		@local t, first;
		t = target(p);
		if(issu(t))
			return braces(depth, @lambda() { map(@lambda(f) { member(p, f, depth); }, fields(t)); });
		if(isptr(t))
			return *p ? pointer(*p, depth) : "0x0";
		if(!isarray(t))
			return sprintfa(isenum(t) ? "%e" : "%a", *p);
		if(!arraynelm(t))
			return "{ }";
		first = part(p, 0, subtype(t));
		if(ischar(target(first)))
			return quoted(split(getbytes(p), "\0", 1)[0]);
		return braces(depth, @lambda() {
			map(@lambda(i) { line(depth, first + i, sprintfa("[%d]", i), @lambda() { object(first + i, depth + 1); }); }, iota(arraynelm(t)));
		});
	}

	seen = [:];
	return sprintfa("(%t)%s", start, pointer(start, 0));
}
