package race

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
)

// surveySeed is that of the plain schedule: a thread runs until it waits, and the oldest goes first.
const surveySeed = 0

// A plan is a schedule's choices. Each is drawn from the seed and from what it is about, and not from one stream, so
// a run that differs a little from another with the same seed still makes the same choices.
type plan struct {
	seed  uint64
	sites *siteMap // nil for the survey

	limit      int  // how many of its switches are made
	childFirst bool // a new thread always runs at once

	births float64 // the chance that a thread's start is a switch
	starve float64 // that a switch at a site keeps the thread back for as long as others have work
	active float64 // that a site has switches
	// patience is how often the others may ask for a starving thread before it runs.
	patience int
	// density is about how many switches a site has while its count of arrivals doubles.
	density int
}

// styles are taken in turn, so that a few tries have all of them.
//
// Many short switches find races in what is done over and over. One long switch finds those in which the other
// thread has much to do first, such as to use up a stock, or to come to its clean-up.
var styles = []struct {
	births, starve float64
	sites          float64 // how many are active, or with a value below 1 what part
	density        int
}{
	{0, 0, 0.99, 1},
	{0, 0.8, 0.25, 4},
	{0.8, 0.3, 0.15, 4},
	{0, 0.1, 0.25, 16},
	{0, 1, 0.15, 2},
	{0, 0.2, 0.15, 32},
	{0.3, 0.1, 0.4, 8},
}

// maxActive bounds how many sites have switches in one try, on average.
const maxActive = 64

func newPlan(seed uint64, sites *siteMap) plan {
	p := plan{seed: seed, sites: sites, limit: math.MaxInt}
	if seed == surveySeed {
		return p
	}
	style, all := styles[(seed-1)%uint64(len(styles))], float64(max(sites.count(), 1))
	p.births, p.starve, p.density = style.births, style.starve, style.density
	wanted := style.sites
	if wanted < 1 {
		wanted *= all
	}
	p.active = min(max(wanted, 1.5), maxActive) / all
	p.patience = leastPatience << p.random("patience", 0).IntN(5)
	return p
}

// random returns the source of the choices about one thing.
func (p *plan) random(kind string, number uint64) *rand.Rand {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(kind)) // it cannot fail
	return rand.New(rand.NewPCG(mix(p.seed), mix(hash.Sum64()+mix(number))))
}

// mix is the finaliser of SplitMix64. Seeds and offsets are close together, and PCG's first outputs would be alike.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// A birthChoice is what happens when a thread starts.
type birthChoice uint8

const (
	parentGoesOn birthChoice = iota
	childGoesFirst
	childStarves
	parentStarves
)

// atBirth returns the choice for the thread that is the nth to start.
func (p *plan) atBirth(n int) birthChoice {
	random := p.random("birth", uint64(n))
	if random.Float64() >= p.births {
		return parentGoesOn
	}
	return birthChoice(1 + random.IntN(3))
}

// A sitePlan is the arrivals at one site before which there are switches. They thin out, so that a long run has few more than a short one.
type sitePlan struct {
	*plan
	source *rand.Rand

	rare, exposed bool
}

// atSite returns nil if a site has no switches. Each time that it is planted it has others.
func (p *plan) atSite(s site, planting int) *sitePlan {
	chance := p.active
	switch {
	case !s.shared:
		chance /= 2
	case s.exposed:
		chance *= 3
	case s.rare: // a path that is seldom taken is the likeliest to lack its lock, and costs few switches
		chance *= 2
	case s.locks: // a delay there keeps nobody waiting, as one inside the lock does
		chance *= 1 + 2*p.starve
	default:
		chance /= 1 + 2*p.starve
	}
	if p.random(s.module, s.offset).Float64() >= chance {
		return nil
	}
	return &sitePlan{p, p.random(s.module, s.offset+uint64(planting+1)<<48), s.rare, s.shared && s.exposed}
}

func (s *sitePlan) first() int {
	if s.source.IntN(2) == 0 {
		return 1
	}
	if s.rare {
		return 1 + s.source.IntN(4)/3
	}
	return 1 + s.source.IntN(2<<s.source.IntN(6))
}

// A delay is for how long a switch keeps a thread back.
type delay uint8

const (
	brief   delay = iota // until the others have been switched too
	long                 // while any other has work, but for those that starve already
	longest              // while those have, too
)

// after returns the next arrival to have a switch, and the delay of the one at this arrival.
func (s *sitePlan) after(arrival int) (next int, length delay) {
	const early, patient = 4, 0.5 // a plan that starves threads that often never cuts it short
	next = arrival + 2 + s.source.IntN(2+arrival/s.density)
	switch starves, coin := s.source.Float64() < s.starve, s.source.IntN(4); {
	case s.starve < patient && (s.rare && coin < 2 || starves && coin == 0):
		return next, longest
	case starves, s.exposed && arrival <= early && coin < 2:
		return next, long
	}
	return next, brief
}
