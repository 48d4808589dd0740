#include <map>
#include <string>
#include <vector>
struct Empty {};
struct Base { virtual ~Base() {} long id; char mark; };
struct Derived : Empty, Base { char after; std::string name; int id; std::vector<int> *items; int &alias = id; int twice() { return 2 * id; } } derived;
struct Shared : virtual Base { int own; } shared;
namespace store {
enum class Colour : unsigned short { red = 1, green };
struct Plain { Colour colour; int n; bool flag : 1; } plain;
static int hidden;
static thread_local short mine;
int total(const Plain &p) { return p.n + hidden++ + mine++; }
}
std::map<int, int> table;
int overloaded(int n) { return n; }
int overloaded(long n) { return n; }
std::string named() { return derived.name; }
int main() { return derived.twice(); }
