"""gdb script: stop once at a sample of the addresses of $FILES, and print every frame and scalar there."""
import os
import random
import struct

import gdb

SCALARS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR)


def say(*words):
    """Write a line in one piece, since the program shares the pipe."""
    os.write(1, " ".join(map(str, ("\n@", *words, "\n"))).encode())


def put(path, value, depth):
    try:
        t = value.type.strip_typedefs()
        if t.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION) and depth < 2:
            for f in t.fields():
                if f.name and hasattr(f, "bitpos") and not f.is_base_class and not f.artificial:
                    put(path + "." + f.name, value[f], depth + 1)
        elif t.sizeof > 8 or value.is_optimized_out or "synthetic" in value.format_string(max_elements=1, max_depth=0):
            pass
        elif t.code == gdb.TYPE_CODE_FLT and float(value) == float(value):
            say(path, struct.unpack("Q", struct.pack("d", float(value)))[0])
        elif t.code in SCALARS:
            say(path, int(value) % 2**64)
    except gdb.error:
        pass


def unstored(f, s):
    """gdb reads a parameter from the frame even before the prologue has put it there."""
    if not s.is_argument or f.level() > 0 or f.find_sal().pc != f.function().value().address:
        return False
    return "multi-location" not in gdb.execute("info address " + s.name, to_string=True)


def dump():
    f, n = gdb.newest_frame(), 0
    say("#stop", f.pc())
    while f and n < 12:
        if f.type() != gdb.TAILCALL_FRAME:
            say("#frame", f.pc(), f.find_sal().line, f.name())
            n += 1
            seen, block = set(), f.block() if f.function() else None
            while block:
                for s in block:
                    if (s.is_variable or s.is_argument) and s.name not in seen and not unstored(f, s):
                        seen.add(s.name)
                        try:
                            put(s.name, s.value(f), 0)
                        except gdb.error:
                            pass
                block = None if block.function else block.superblock
        f = f.older()


for setting in ("startup-with-shell off", "breakpoint always-inserted on", "print frame-info location", "print frame-arguments none"):
    gdb.execute("set " + setting)
gdb.execute("unset environment")
gdb.execute("set environment PYTHONHASHSEED=0")
gdb.execute("start")
addresses = set()
for name in os.environ["FILES"].split():
    addresses |= {e.pc for e in gdb.decode_line(name + ":1")[1][0].symtab.linetable() if e.line}
for pc in random.Random(1).sample(sorted(addresses), min(len(addresses), int(os.environ["SAMPLE"]))):
    gdb.execute(f"tbreak *{pc}", to_string=True)
while gdb.execute("continue", to_string=True) is not None and gdb.selected_inferior().pid:
    dump()
