# shop.c core crash
bt
frame
p p
up
p *p
p p->name
info args
up 3
p least
list
frame 5
p n
p names
p p
p shop
p shop.items->next->price
x/4dw primes
ptype struct Shop
whatis total
p total
down 2
bt 3
list takings
p primes[1]@2
