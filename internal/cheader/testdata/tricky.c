// Layouts and names that a header can get wrong. The system's headers are left out, so that their names are free.
struct packed { char a; int b; short c : 3; long long d : 60; char e; } __attribute__((packed)) packed;
#pragma pack(push, 2)
struct two { char a; long b; char c : 7; int d : 30; double e; } two;
#pragma pack(pop)
struct one_member { char a; int b __attribute__((packed)); long c; } one_member;
struct aligned { char a; _Alignas(32) char b; short c; } __attribute__((aligned(128))) aligned;
typedef int loose __attribute__((aligned(1)));
typedef char strict __attribute__((aligned(16)));
struct typedefs { char a; loose b; strict c; } typedefs;
enum __attribute__((packed)) small { SMALL = 200 };
enum negative { NEGATIVE = -2, LEAST = -2147483647 - 1 };
enum large { LARGE = 0xffffffffffffffffULL };
struct bits { unsigned a : 3, : 7, b : 5, : 0, c : 1; _Bool d : 1; enum small e : 8; long long f : 40; signed char g : 2; int : 24; } bits;
struct enums { enum small a; enum negative b; enum large c; enum { INNER = 7 } d; } enums;
struct anonymous { char a; union { struct { short b, c; }; long d; struct __attribute__((packed)) { char e; int f; }; }; struct { char g; } h[3]; } anonymous;
struct flexible { long a; char b; int c[]; } *flexible;
struct holds_flexible { struct flexible a; int b; } holds_flexible;
struct empty {} empty;
struct holds_empty { char a; struct empty b; char c; int d[0]; int e[2][3]; } holds_empty;
union padded { char a; int : 24; } padded;
typedef float four __attribute__((vector_size(16)));
struct vectors { char a; four b; char c; double d __attribute__((vector_size(32))); char e; short f __attribute__((vector_size(4))); } vectors;
struct atomics { char a; _Atomic long long b; char c; _Atomic struct { char x[8]; } d; char *_Atomic e; } atomics;
struct wide { char a; long double b; char c; _Complex float d; _Complex double e; } wide;
#ifdef __x86_64__
struct wider { char a; __int128 b; char c; __float128 d; unsigned __int128 e : 50; } wider;
#endif

typedef struct list { struct list *next; } list;
struct hides { list *list; list *other; int (*(*table)[2])(list *, ...); const char *const volatile name; } hides;
typedef struct handle *handle;
handle opaque;
struct keywords { int class, new, and, this, EOF, stdin, bool; } keywords;
typedef enum { false, true } bool;
bool truth;
typedef short size_t;
struct timespec { char mine; size_t size; } own_time;
int template, y1;
static int index = 3;
static __thread long local;
int getline(char *text, int limit) { return text[limit] + index++ + local++; }
static double log(int level, int delete) { return level + delete; }
static int old(f) float f; { return f; }
int format(const char *text, __builtin_va_list args) { return *text; }
int check(void) { return 0; }

struct node { int key; };
struct shelf { struct node *top; } first_shelf;
static long count;
int main(void) { return log(1, 2) + old(1.0) + count++; }

#define TOP(s) ((s).top->key)
#define LIMIT 12
#define key key
#define BUFSIZ 3
