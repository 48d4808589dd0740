// Each hash table of redis's first database holds as many keys as it says, and so does the database.
#include <cqct/check.h>
#include <cqct/program.h>

// chain returns how many keys a bucket has. The last key may be stored in place of a link, marked in its low bits.
static unsigned long chain(dictEntry *entry)
{
	unsigned long n = 0;
	for (; entry; entry = entry->next) {
		n++;
		if ((uintptr_t)entry & 7)
			break;
	}
	return n;
}

void check(void)
{
	kvstore *keys = server.db[0].keys;
	dict *d = keys->dicts[0];
	unsigned long total = 0;
	for (int t = 0; d && t < 2; t++) {
		unsigned long n = 0;
		for (long i = 0; d->ht_table[t] && i < 1L << d->ht_size_exp[t]; i++)
			n += chain(d->ht_table[t][i]);
		if (n != d->ht_used[t])
			cqct_fail("table %d has %lu keys, but says %lu", t, n, d->ht_used[t]);
		total += n;
	}
	assert(total == kvstoreSize(keys)); // redis's own function
}
