# shop.c
break takings
run
x/8gx words

x/4dw primes
x/3xb primes
x/2uh primes
x/6c shop.title
x/s shop.title
x/2s shop.items->name
x/2xw &grid[1]
x/fg &shop.tax
x/tb primes
x/a &shop.compare
whatis shop
whatis s->items
whatis Item
whatis &primes
whatis shop.compare
whatis primes[0] + 1.0
ptype Item
ptype s
ptype struct Point
ptype enum Size
ptype factorial
whatis words
ptype words
whatis s->items->name
info symbol factorial
info registers rip
p $pc
p $rdi == s
p/x $eax & 0
disassemble factorial
x/3i $pc
p/x shop.tax
p {int}&primes[3]
