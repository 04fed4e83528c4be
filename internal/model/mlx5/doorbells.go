package mlx5

import (
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/doorbell"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	// Of the static registers, QPs are given only the first, to which the provider copies no WQE.
	staticRegisters = 16
	// Thread domains choose among the dynamic ones. The provider maps one page more than it is told.
	dynamicRegisters = 64
	lastDynamic      = dynamicRegisters + mlx5entry.RegistersPerPage - 1
)

// doorbellWords is where one doorbell can be rung. The second half of what is stored there is never 0.
type doorbellWords []*atomic.Uint32

// watch adds the doorbell at an offset of a page.
func (d doorbellWords) watch(page []byte, offset int) doorbellWords {
	return append(d, abi.At[atomic.Uint32](page, offset+4))
}

// watchRegister adds both halves of a send register.
func (d doorbellWords) watchRegister(page []byte, index int) doorbellWords {
	offset := mlx5entry.RegistersOffset + index*mlx5entry.RegisterSize
	return d.watch(page, offset).watch(page, offset+mlx5entry.RegisterSize/2)
}

// firstUARs returns the first UAR page, and what MLX5_SHUT_UP_BF makes the provider map in its place.
func (p pages) firstUARs() (cached, uncached []byte) {
	return p.page(abi.Mlx5UARPages, 0), p.page(abi.Mlx5UncachedUARPages, 0)
}

func newArmDoorbell(p pages) doorbellWords {
	cached, uncached := p.firstUARs()
	return doorbellWords{}.watch(cached, abi.Mlx5CQDoorbell).watch(uncached, abi.Mlx5CQDoorbell)
}

// TakeArm implements [connectx.ArmDoorbell].
func (d doorbellWords) TakeArm() (rung bool) {
	for _, word := range d {
		rung = connectx.TakeDoorbell(word) != 0 || rung
	}
	return rung
}

// register is a send doorbell. It gets the start of a WQE, or all of it, which serves only to name the QP:
// the next may overwrite it, and the ring has the WQE too.
type register struct {
	words  doorbellWords
	queues doorbell.Group
}

// registers is the send doorbells of a context.
type registers struct {
	pages     pages
	doorbells *doorbell.Context
	static    *register
	dynamic   [lastDynamic + 1]*register
	// used is those that have a queue.
	used   []*register
	queues map[roce.QPN]*sendQueue
}

func newRegisters(p pages, doorbells *doorbell.Context) registers {
	cached, uncached := p.firstUARs()
	return registers{
		pages: p, doorbells: doorbells, queues: map[roce.QPN]*sendQueue{},
		static: &register{words: doorbellWords{}.watchRegister(cached, 0).watchRegister(uncached, 0)},
	}
}

// of returns the register of a new QP.
func (r *registers) of(request *abi.Mlx5CreateQP) (*register, error) {
	if request.Flags&abi.Mlx5QPRegisterGiven == 0 {
		return r.static, nil
	}
	if request.BFRegIndex > lastDynamic {
		return nil, ib.Refuse(syscall.EINVAL, "the QP asks for doorbell register %d, and the last is %d",
			request.BFRegIndex, lastDynamic)
	}
	index := int(request.BFRegIndex)
	if r.dynamic[index] == nil {
		page := r.pages.page(abi.Mlx5DynamicUARPages, index/mlx5entry.RegistersPerPage)
		r.dynamic[index] = &register{words: doorbellWords{}.watchRegister(page, index%mlx5entry.RegistersPerPage)}
	}
	return r.dynamic[index], nil
}

func (r *registers) add(q *sendQueue) {
	if q.register.queues.Len() == 0 {
		r.used = append(r.used, q.register)
	}
	q.register.queues.Add(q)
	r.queues[q.format.QPN] = q
}

func (r *registers) remove(q *sendQueue) {
	delete(r.queues, q.format.QPN)
	q.register.queues.Remove(q)
	if q.register.queues.Len() == 0 {
		r.used = slices.DeleteFunc(r.used, func(other *register) bool { return other == q.register })
	}
}

// poll serves the doorbells that have rung, and reports whether one had.
func (r *registers) poll() (rung bool) {
	for _, register := range r.used {
		for _, word := range register.words {
			if qpnAndSize := connectx.TakeDoorbell(word); qpnAndSize != 0 {
				r.answer(register, roce.QPN(qpnAndSize>>8))
				rung = true
			}
		}
	}
	return rung
}

func (r *registers) answer(register *register, qpn roce.QPN) {
	var named doorbell.Queue
	if q := r.queues[qpn]; q != nil {
		named = q
		q.Wake()
		if !q.announced {
			r.doorbells.Bypassed()
		}
	}
	r.doorbells.Rescan(&register.queues, named)
}
