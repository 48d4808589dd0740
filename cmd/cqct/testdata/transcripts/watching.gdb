# shop.c
break main
run
watch shop.count
continue
continue
bt
info watchpoints
delete 2
watch total if total > 60
break takings
continue
next
watch sum
continue
continue
continue
continue
delete 3
continue
continue
rwatch primes[1]
watch -l shop.items->price
info breakpoints
delete
y
tbreak midpoint
continue
p a
watch m.y
continue
continue
