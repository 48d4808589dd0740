# bank.c core crash
bt
thread
p a
p sum
info args
info locals
up
p argc
p mine
p accounts
p turn
thread apply 1 bt
list
list deposit
p accounts[1].balance
x/2gd &accounts[0].balance
whatis accounts
ptype struct Account
p &accounts[1]
p/x accounts
