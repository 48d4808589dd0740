# shop.c
break stock if price > 10
tbreak takings
b shop.c:52
b 58
info breakpoints
run
p name
condition 1 price > 30
c
p price
display price
display/x s->count
next
next
info display
undisplay 2
disable 3
continue
info b
enable 3
ignore 3 1
c
bt
c 2
bt 2
bt -1
i b
delete 3
c
clear 58
info break
condition 1
run
y
c
d 1
b 99
b 100
c
next
next
delete
y
info breakpoints
continue
p $_exitcode
run one two
p $_exitcode
