// CPython's own checker, on each dict that is about to be given a key.
#include <cqct/program.h>

int check(PyDictObject *mp)
{
	return _PyDict_CheckConsistency((PyObject *)mp, 1);
}
