# shop.c
run crash
bt
p p
p least
info args
up
p *p
p p->next
up 2
list
info args
frame 5
p c
p argv[1]
p argc
p names[n - 1]
down
frame function main
bt full 1
frame 0
list
continue
