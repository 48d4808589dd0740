# shop.c
list
break main
run
next

step
step
next
next 3
backtrace
info args
finish
next
next
until
s
n
n
n
n
info locals
until 83
p sum
n
n
step
advance 51
bt
up
down
frame
next
next
next
next
up 9
down 2
finish
tbreak midpoint
c
finish
stepi
nexti
next
list 20
list
list -
list factorial
list 10,14
l shop.c:40
continue
