//go:build linux && amd64

package ptrace

import (
	"encoding/json"

	"github.com/cqct/cqct/internal/agent"
)

// rebuildAgent makes, from the journal, as much of an agent as it takes to get threads out of it.
func (a *abandoned) rebuildAgent() *hosted {
	maps, codes := a.journal.list(agentMap), a.journal.list(agentCode)
	if maps == nil || codes == nil {
		return nil
	}
	h := &hosted{}
	var err error
	if h.memory, err = agent.ReadSlots(a, maps[0].addr); err != nil {
		return nil
	}
	if h.code, err = agent.Generate(codes[0].addr); err != nil {
		return nil
	}
	for _, c := range a.journal.list(stubCode) {
		var s agent.Site
		if json.Unmarshal(c.after, &s) == nil && s.Build(h.code, &h.memory) == nil {
			h.sites = append(h.sites, &s)
		}
	}
	return h
}

// leaveAgent takes a thread out of the agent, which may be nil, and gives it what its call has brought. A call that was dispatched is made again.
func (t *thread) leaveAgent(a *hosted, dispatched bool) error {
	if a == nil {
		return nil
	}
	slot := a.memory.SlotOf(t.tid)
	switch phase := a.code.PhaseAt(t.pc()); phase {
	case agent.Outside:
		t.leaveStub(a)
		if dispatched && t.callNumber() >= 0 {
			t.rewindSyscall(t.callNumber())
		}
	case agent.Calling, agent.Returned:
		t.endSlotCall(phase, slot)
		return t.process.repay(slot.Filled(t.result()))
	case agent.Done:
		t.leaveWithResult(slot)
	default:
		t.backOut(a, phase, slot)
	}
	return nil
}
