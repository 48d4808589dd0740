# detour.cc
break 68
run
record
next
next
next
next
next
next
break add
reverse-next
reverse-next
p n
reverse-next
reverse-next
p n
delete 2
reverse-next
break add if n == 2
reverse-next
reverse-next
p n
delete 3
break 41
next
next
reverse-step
p total
