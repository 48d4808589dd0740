#include <map>
#include <string>
#include <vector>

struct Shape { virtual ~Shape() {} };
struct Square : Shape { int side = 4; };

int use(Shape &shape, std::map<std::string, std::vector<int>> &groups, int &n)
{
	return n;
}

int main()
{
	Square square;
	std::map<std::string, std::vector<int>> groups{{"odd", {1, 3}}};
	int n = 3;
	return use(square, groups, n);
}
