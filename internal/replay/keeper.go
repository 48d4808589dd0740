package replay

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/replay/record"
	"github.com/cqct/cqct/internal/replay/saved"
)

// A Keeper records a process and the descendants that are followed, for their whole lives: to save the run, to schedule its threads, or both.
// It keeps no past. An analysis that calls Start borrows a process's recording, which goes on when that closes it.
type Keeper struct {
	schedule record.Schedule
	archive  *archive // or nil

	members []*Recording
}

// Keep starts on a stopped target. The run is saved unless to is nil, and the schedule may be nil too.
func Keep(t *control.Target, to io.Writer, schedule record.Schedule) (*Keeper, error) {
	if Of(t) != nil {
		return nil, fmt.Errorf("%s is being recorded or replayed already", t.Name())
	}
	k := &Keeper{schedule: schedule}
	if to != nil {
		k.archive = newArchive(to, t.Warn)
	}
	if err := k.add(t, saved.Birth{}); err != nil {
		return nil, errors.Join(err, k.Close(""))
	}
	return k, nil
}

func (k *Keeper) add(t *control.Target, birth saved.Birth) error {
	r := newRecording(t, Options{})
	r.Sharing = func() { k.share(r) }
	r.own, r.keeper = new(r.Options), k
	if err := r.start(); err != nil {
		return fmt.Errorf("cannot record %s: %w", t.Name(), err)
	}
	k.members = slices.DeleteFunc(k.members, func(o *Recording) bool { return !o.open() || o.t.Ended() != nil })
	k.members = append(k.members, r)
	if k.archive == nil {
		return nil
	}
	if err := r.startSaving(k.archive, birth); err != nil {
		return errors.Join(fmt.Errorf("cannot record %s: %w", t.Name(), err), r.end())
	}
	return nil
}

// born records a child of one of the members. If it cannot, the child runs all the same.
func (k *Keeper) born(parent *Recording, child *control.Target, execed bool) {
	birth := saved.Birth{Pos: parent.log.End(), Execed: execed}
	if parent.saving != nil {
		birth.Parent = parent.saving.number
	}
	if err := k.add(child, birth); err != nil && child.Warn != nil {
		child.Warn(err.Error())
	}
}

// share has every member that shares writable memory with one take turns with it.
func (k *Keeper) share(r *Recording) {
	for _, other := range slices.Clone(k.members) {
		if !r.open() || !other.open() || other.t.Ended() != nil || !r.Shares(other.t) {
			continue
		}
		_, _ = other.t.Threads() // which stops it, if it has not ended
		if err := r.Join(other); err != nil {
			_ = r.cutOn(err) // which has warned, or told the borrower
		}
	}
}

// StopSaving ends the file. The reason, for the processes that are still alive, completes "The run ends here, because ...".
func (k *Keeper) StopSaving(why string) error {
	a := k.archive
	if a == nil {
		return nil
	}
	for _, r := range k.members {
		r.stopSaving(why)
	}
	k.archive = nil
	return a.close()
}

// Close is StopSaving, and also ends the recordings.
func (k *Keeper) Close(why string) error {
	err := k.StopSaving(why)
	for _, r := range k.members {
		err = errors.Join(err, r.end())
	}
	return err
}

// lend has a recording that outlasts analyses serve one, whose history starts now.
func (r *Recording) lend(opts Options) error {
	if r.lent {
		return errors.New("it is being recorded already")
	}
	if err := r.Present(); err != nil {
		return err
	}
	if opts.Sharing == nil {
		opts.Sharing = r.own.Sharing
	}
	r.lent = true
	if err := r.reset(opts); err != nil {
		return err
	}
	if len(r.history.marks) > 0 {
		return nil
	}
	if _, err := r.Mark(); err != nil {
		return errors.Join(err, r.Close())
	}
	return nil
}

// reset starts the history afresh, with other options.
func (r *Recording) reset(opts Options) error {
	err := r.forgetMarks()
	r.Options, r.Wrote, r.requests.ofUser = opts, nil, nil
	r.player.Clock = opts.Clock
	if r.rerun != nil {
		r.rerun.front.Clock = opts.Clock
	} else {
		r.recorder.Clock = opts.Clock
	}
	r.passStarts()
	if r.Travel {
		r.markLater()
	}
	return err
}

// keepsPast reports whether the recording has marks, or only passes its log on.
func (r *Recording) keepsPast() bool { return !r.companion && (r.keeper == nil || r.lent) }
