package verbs

import (
	"context"
	"time"
)

// arming is what the device has been asked to announce. Each value includes those before it.
type arming uint8

const (
	unarmed arming = iota
	armedSolicited
	armedAny
)

// waiters is the goroutines that wait on a CQ for one kind of completion.
// They take turns to sleep, so that an event need wake only one.
type waiters struct {
	wants arming
	turn  chan struct{}
	wake  signal
	// asleep, which the CQ's lock guards, says that the holder of the turn relies on the next event.
	asleep bool
	// The holder of the turn polls before it sleeps, but not for the next skips waits after a miss.
	skips, penalty int
}

func newWaiters(wants arming) waiters {
	return waiters{wants: wants, turn: make(chan struct{}, 1), wake: newSignal()}
}

// Wait is like [CQ.Poll], but sleeps until there is at least one completion.
// If ctx ends first, the posted work stays posted.
func (cq *CQ) Wait(ctx context.Context, dst []Completion) (int, error) {
	return cq.wait(ctx, dst, &cq.forAny)
}

// WaitSolicited is like [CQ.Wait], but once asleep it need not wake before a
// failure, or the receive of a message that was sent as [Solicited].
func (cq *CQ) WaitSolicited(ctx context.Context, dst []Completion) (int, error) {
	return cq.wait(ctx, dst, &cq.forSolicited)
}

// Next waits for one completion, and returns it with its [Completion.Err].
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var next [1]Completion
	if _, err := cq.Wait(ctx, next[:]); err != nil {
		return Completion{}, err
	}
	return next[0], next[0].ErrContext(ctx)
}

func (cq *CQ) wait(ctx context.Context, dst []Completion, w *waiters) (int, error) {
	if len(dst) == 0 {
		return 0, failed("wait on "+cq.name, invalid("there is no room for a completion"))
	}
	if n, err := cq.pollOnce(dst); n > 0 || err != nil {
		return n, err
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// An emulator in this process has done all that it can by the time that a post returns.
	if cq.device.host.InProcess == nil {
		if n, err := cq.pollBriefly(dst, w); n > 0 || err != nil {
			return n, err
		}
	}
	defer cq.awake(w)
	for {
		if n, err := cq.pollOrArm(dst, w); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-w.wake:
		case <-cq.device.lost.done:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// pollBriefly saves the daemon and the waiter the cost of a sleep, as long as completions come soon.
func (cq *CQ) pollBriefly(dst []Completion, w *waiters) (n int, err error) {
	const brief, worstPenalty = 150 * time.Microsecond, 1024
	cq.device.file.Idle()
	if w.skips > 0 {
		w.skips--
		return 0, nil
	}
	var took time.Duration
	for start := time.Now(); n == 0 && err == nil && took < brief; took = time.Since(start) {
		n, err = cq.Poll(dst)
	}
	if took < brief {
		w.penalty -= min(w.penalty, 1)
	} else {
		w.penalty = min(2*w.penalty+1, worstPenalty)
		w.skips = w.penalty
	}
	return n, err
}

// pollOrArm finds completions, or else makes sure that the next one that w wants raises an event.
func (cq *CQ) pollOrArm(dst []Completion, w *waiters) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	w.wake.clear()
	w.asleep = true
	if n, err := cq.poll(dst); n > 0 || err != nil || cq.armed >= w.wants {
		return n, err
	}
	err := cq.ring.Arm(w.wants == armedSolicited)
	if err == nil {
		cq.armed = w.wants
	}
	if n, pollErr := cq.poll(dst); n > 0 || err == nil || pollErr != nil {
		return n, pollErr
	}
	return 0, failed("wait on "+cq.name, err)
}

// awake ends a sleep. An event that went to a waiter for any completion has
// used up the arming of one for solicited completions, which must arm again.
func (cq *CQ) awake(w *waiters) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	w.asleep = false
	if cq.forSolicited.asleep {
		cq.forSolicited.wake.raise()
	}
}

// notified passes an event on to the waiter that is sure to want its completion.
func (cq *CQ) notified() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed.Load() {
		return
	}
	cq.ring.Notified()
	cq.armed = unarmed
	if cq.forAny.asleep {
		cq.forAny.wake.raise()
	} else {
		cq.forSolicited.wake.raise()
	}
}

func (cq *CQ) wakeAll() {
	cq.forAny.wake.raise()
	cq.forSolicited.wake.raise()
}
