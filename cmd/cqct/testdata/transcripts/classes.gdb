# zoo.cc
break zoo::feed
break zoo::twice
break Animal::feet
info breakpoints
run
bt
p animal
p food
whatis food
p served
p &served
step
bt
p *this
p legs
p diet
p this->name
next
finish
next
next
p served
continue
p value
finish
continue
info args
finish
continue
p herd * legs
up
delete 3
p animal->feet(2)
p hungry
p !hungry
p none
p some
whatis animal
whatis lion.diet
p zoo::Diet::Plants
p served > 2
continue
