package cxxname

import "testing"

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		asked, full string
		want        Fit
	}{
		{"a::f", "a::f(int)", Exact},
		{"f", "a::f(int)", Short},
		{"::f", "a::f(int)", None},
		{"b::f", "a::f", None},
		{"a::f", "a::(anonymous namespace)::f", Exact},
		{"f(int)", "f(long)", None},
		{"f(void)", "f()", Exact},
		{"f()", "f() const", Loose},
		{"f() const", "f()", None},
		{"f(const char *, unsigned)", "f(char const*, unsigned int)", Exact},
		{"f(char *)", "f(char const*)", None},
		{"f(const P &)", "f(geo::P const&)", Loose},
		{"f(const std::string&)", "f(std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> > const&)", Loose},
		{"V::push", "V<int>::push", Short},
		{"V<long>::push", "V<int>::push", None},
		{"V<unsigned long, 3>", "V<long unsigned int, 3UL>", Exact},
		{"V<long>", "V<long long int>", None},
		{"V<char>", "V<signed char>", None},
		{"V<const V<int> *>", "V<V<int> const*>", Exact},
		{"std::vector<int>", "std::vector<int, std::allocator<int> >", Loose},
		{"P::operator <", "P::operator<(P const&) const", Exact},
		{"operator<", "operator<< <int>(int)", None},
		{"operator()(int)", "main::{lambda(int)#1}::operator()(int)", Short},
		{"P::operator bool", "P::operator bool() const", Exact},
		{"~V", "V<int>::~V()", Short},
		{"f(int", "f(int)", None},
		{"", "f", None},
	} {
		if got := Parse(c.asked).Match(Parse(c.full)); got != c.want {
			t.Errorf("%s against %s: fit %d, want %d", c.asked, c.full, got, c.want)
		}
	}
}

func TestOfSymbol(t *testing.T) {
	if n, ok := OfSymbol("_Z5twiceIiET_S0_.isra.0"); !ok || Parse("twice<int>(int)").Match(n) != Exact {
		t.Errorf("got %v", n)
	}
	if n, ok := OfSymbol("_ZThn16_N1D1fEv"); ok {
		t.Errorf("a thunk is named %v", n)
	}
}
