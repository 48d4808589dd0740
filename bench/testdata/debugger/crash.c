// crash KIND N: N requests to a cache of sessions. A tenth of the way through it makes a mistake, which shows only at the end.
#include <stdlib.h>
#include <string.h>

enum { SESSIONS = 4096, NAME = 24 };

struct Codec { long id, weight; } plain = {1, 5}, *codecs[8];
struct Session { struct Codec *codec; long served; char *text; } *sessions[SESSIONS], *admin, *spare;
char *name;
volatile long sink;

static unsigned long next_random(void)
{
	static unsigned long state = 88172645463325252;
	state ^= state << 13;
	state ^= state >> 7;
	return state ^= state << 17;
}

__attribute__((noinline)) struct Session *open_session(int codec)
{
	struct Session *s = malloc(sizeof *s);
	s->codec = codecs[codec];
	s->served = 0;
	s->text = calloc(1, 40 + next_random() % 200);
	return s;
}

__attribute__((noinline)) void request(void)
{
	struct Session **s = &sessions[next_random() % SESSIONS];
	if (*s && ++(*s)->served % 16 == 0) {
		free((*s)->text);
		free(*s);
		*s = NULL;
	}
	if (!*s)
		*s = open_session(0);
	for (int i = 0; i < 32; i++)
		(*s)->text[i] += i * (*s)->codec->weight;
}

__attribute__((noinline)) void mistake(const char *kind)
{
	if (!strcmp(kind, "null"))
		codecs[5] = NULL;
	else if (!strcmp(kind, "overflow"))
		memset(name, 'x', NAME + 16 + sink);
	else {
		free(admin);
		memset(spare = malloc(sizeof *admin), 'y', sizeof *admin + sink);
	}
}

int main(int argc, char **argv)
{
	long n = atol(argv[2]);
	for (int i = 0; i < 8; i++)
		codecs[i] = &plain;
	name = malloc(NAME);
	admin = open_session(1);
	for (long i = 0; i < n; i++) {
		if (i == n / 10)
			mistake(argv[1]);
		if (i == n / 2 && !codecs[5])
			admin = open_session(5);
		request();
	}
	return admin->codec->weight;
}
