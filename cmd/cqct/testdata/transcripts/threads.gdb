# bank.c
break deposit
run
bt 2
p mine
p *a
next
next
p a->balance
finish
continue
info args
continue
thread
p mine
up
p *a
delete 1
break audit
continue
p accounts
p mine
thread 2
p mine
p *a
bt 1
thread apply 2 3 p mine
thread 1
next
p sum
