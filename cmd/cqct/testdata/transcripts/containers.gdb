# zoo.cc
break 70
run crash
p scales
p scales[1]
p scales.size()
p scales.front() + scales.back()
p scales.empty()
p pens
p visits
p gates
p cages
p food
p shared
p *shared
p lion
p lion.name
continue
bt
p animal
p scales
up
p served
p pens
continue
