# shop.c
b 102
r
p n
p/x c
p -c
p c * 2 + 1
p $1 + $3
p $
p $$2
p shop
p *shop.items
p shop.items->next->name
p/x shop.items->bytes
p primes
p primes[2]@3
p/x *primes@4
p grid
p &grid[1]
p zeros
p flags
p LARGE
p/d LARGE
p names
p *names@2
p p
p &p
p &total
p factorial
p &factorial
p shop.tax / 3
p shop.weights[1]
p/t 10
p/o 8
p/c 65
p 'a'
p sizeof(Item)
p 7 / 2
p n == 4
p (char)c
p/u -1
p $k = 5
p $k * 2
p $unset
set var n = 9
set shop.count = 2
p n + shop.count
p factorial(4)
call midpoint(p, p)
p $.y
call takings(&shop)
p "text"
p 'shop.c'::total + 1
set print pretty on
p *shop.items
p p
printf "%d and %s\n", n, names[1]
