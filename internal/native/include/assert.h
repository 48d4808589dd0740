/* An invariant's asserts stay, though the program's flags have NDEBUG. That stays too, since types may depend on it. */
#pragma GCC system_header
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include_next <assert.h>
#pragma pop_macro("NDEBUG")
