#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace zoo {

enum class Diet { Plants, Meat };

struct Animal {
	std::string name;
	int legs;
	Animal(const std::string &name, int legs) : name(name), legs(legs)
	{
	}
	virtual ~Animal() {}
	virtual int meals() const { return 2; }
	int feet(int herd) const
	{
		return herd * legs;
	}
};

struct Lion : Animal {
	Diet diet = Diet::Meat;
	Lion(const std::string &name) : Animal(name, 4) {}
	int meals() const override
	{
		int hunger = legs - 1;
		return hunger;
	}
};

template <typename T> T twice(T value)
{
	return value + value;
}

int feed(const Animal &animal, const std::string &food, int &served)
{
	int meals = animal.meals();
	served += meals;
	return meals;
}

int weigh(const Animal *animal, const std::vector<int> &scales)
{
	return animal->legs * scales[0];
}

} // namespace zoo

int main(int argc, char **argv)
{
	std::vector<int> scales = {10, 20, 30};
	std::map<std::string, int> pens = {{"lion", 1}, {"zebra", 6}};
	std::list<long> visits = {5, 8};
	std::deque<char> gates = {'n', 's'};
	std::set<int> cages = {7, 3};
	std::string food = "antelope and a long side dish";
	auto shared = std::make_shared<int>(42);
	zoo::Lion lion("Leo");
	zoo::Animal *animal = &lion;
	int zoo::Animal::*none = nullptr, zoo::Animal::*some = &zoo::Animal::legs;
	int served = 0;
	bool hungry = true;
	zoo::feed(lion, food, served);
	served += zoo::twice(served);
	double weight = zoo::twice(1.25);
	served += animal->feet(3);
	served += zoo::weigh(argc > 1 ? nullptr : animal, scales);
	return served == 61 ? 0 : 1;
}
