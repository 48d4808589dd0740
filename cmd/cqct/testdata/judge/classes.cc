// C++ for gdb to judge, and for the script test of its names and containers.
#include <array>
#include <cstdio>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#define KEEP __attribute__((noinline))
volatile long sink;

namespace geo {
int unit = 10;
struct Counted {
	static int live;
	static constexpr int limit = 99;
	long serial;
	Counted() : serial(++live) {}
};
int Counted::live;
struct Named {
	std::string name = "a name too long for the object itself";
	virtual ~Named() {}
};
struct Shape : virtual Counted {
	int id = 1;
	virtual ~Shape() {}
	virtual double area(int scale) const = 0;
};
struct Circle : Named, Shape {
	double radius;
	explicit Circle(double r) : radius(r) {}
	KEEP double area(int scale) const override {
		double squared = radius * radius;
		sink += id + unit;
		return 3 * squared * scale;
	}
};
template <class T, int N> struct Box {
	static int made;
	T items[N];
	KEEP T sum(const T &start) {
		T total = start;
		for (int i = 0; i < N; i++)
			sink += total += items[i];
		return total;
	}
};
template <class T, int N> int Box<T, N>::made = N;
KEEP int twice(int x) { return sink += x, 2 * x; }
KEEP double twice(double x) { return sink += 1, 2 * x; }
KEEP std::string label(int n) { return std::string(n, 'x'); }
}

struct Peer {
	int id;
	std::shared_ptr<Peer> other;
};

struct All {
	std::string text = "short";
	std::vector<int> numbers{1, 2, 3};
	std::vector<bool> bits{true, false, true};
	std::map<std::string, std::vector<int>> index{{"b", {2}}, {"a", {1, 1}}};
	std::unordered_map<int, long double> table{{4, 0.5}};
	std::set<short> set{3, 1, 2};
	std::list<char> list{'x', 'y'};
	std::forward_list<int> forward{8, 9};
	std::deque<int> deque{5, 6};
	std::array<int, 2> array{{7, 8}};
	std::optional<int> some = 3, none;
	std::tuple<int, std::string> tuple{1, "two"};
	std::unique_ptr<int> owned = std::make_unique<int>(42), empty;
	std::shared_ptr<Peer> peer = std::make_shared<Peer>();
} all;

KEEP double measure(geo::Shape &shape, geo::Shape *same, int &calls) {
	auto scaled = [&](int by) { return calls++, shape.area(by); };
	double total = 0;
	for (int n : all.numbers)
		total += scaled(n);
	return total + same->id;
}

int main() {
	geo::Circle circle(2);
	geo::Box<int, 3> ints{{1, 2, 3}};
	geo::Box<double, 2> reals{{0.5, 1.5}};
	int calls = 0;
	all.peer->other = all.peer;
	all.deque.push_front(4);
	double total = measure(circle, &circle, calls);
	total += ints.sum(calls) + reals.sum(total) + geo::twice(calls) + geo::twice(total) + geo::label(calls).size();
	for (auto &[key, values] : all.index)
		values.push_back(key.size() + geo::Box<int, 3>::made);
	std::printf("%g\n", total);
}
