// Calls that are left by exceptions, and calls to go back over.
int tidied, total;

struct Guard {
	~Guard() { tidied++; }
};

int risky(int n)
{
	if (n > 0)
		throw n;
	return n;
}

int shielded(int n)
{
	try {
		risky(n);
	} catch (int) {
		n++;
	}
	return n;
}

void guarded(int n)
{
	Guard g;
	risky(n);
	total++;
}

void bare(int n)
{
	risky(n);
	total++;
}

int add(int n)
{
	total += n;
	return total;
}

int main()
{
	try {
		shielded(1);
		risky(2);
		total++;
	} catch (int e) {
		total += e;
	}
	try {
		guarded(3);
	} catch (...) {
		total++;
	}
	try {
		bare(4);
	} catch (int) {
		total++;
	}
	try {
		for (int i = -500; i < 9; i++) risky(i);
	} catch (int) {
		total++;
	}
	add(1);
	add(2);
	add(3);
	add(4);
	add(5);
	total++;
	return 0;
}
