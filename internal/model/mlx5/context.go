package mlx5

import (
	"os"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/entries/mlx5entry"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/memory"
	"github.com/rxed-project/rxed/internal/model/connectx"
	"github.com/rxed-project/rxed/wire/roce"
)

// cqeVersion 1 names a completion's queue by an index that the provider has chosen.
const cqeVersion = 1

// pages is the start of the command descriptor, where the provider maps pages by fixed numbers. Few are ever touched.
type pages struct{ memory.Block }

func pageOffset(kind, index int) int { return (kind<<abi.Mlx5PageKindShift + index) * os.Getpagesize() }

func (p pages) page(kind, index int) []byte {
	return p.Bytes[pageOffset(kind, index):][:os.Getpagesize()]
}

type context struct {
	*model
	*connectx.Context
	pages     pages
	clock     deviceClock
	registers registers
	// users holds the provider's index of each QP and XRC SRQ. No SRQ has the number of a QP.
	users map[uint32]uint32
}

func (m *model) Open(env device.Env, data *device.DriverData) (device.Context, error) {
	if err := checkOpening(data.Request); err != nil {
		return nil, err
	}
	block, err := env.File.Alloc(pageOffset(abi.Mlx5ClockInfoPage, 1))
	if err != nil {
		return nil, err
	}
	p := pages{block}
	c := &context{
		model: m, Context: connectx.NewContext(env, newArmDoorbell(p)), pages: p, clock: newClock(env.Clock, p),
		registers: newRegisters(p, env.Doorbells), users: map[uint32]uint32{},
	}
	c.clock.sync()
	env.Doorbells.Watch(c)
	const cacheLine, logUARSize, qpTableSize = 64, 12, 1 << 18
	data.Response = abi.Bytes(&abi.Mlx5ContextResp{
		ResponseLength: uint32(abi.Size[abi.Mlx5ContextResp]()), NumPorts: 1, QPTabSize: qpTableSize,
		CacheLineSize: cacheLine, CQEVersion: cqeVersion, EthMinInline: abi.Mlx5InlineModeNone,
		CmdsSuppUHW: abi.Mlx5QueryDeviceData | abi.Mlx5CreateAHData,
		CompMask:    abi.Mlx5HasClock, ClockInfoVersions: 1 << abi.Mlx5ClockInfoV1,

		BFRegSize: mlx5entry.RegisterSize, TotBFRegs: staticRegisters, NumDynBFRegs: dynamicRegisters,
		LogUARSize: logUARSize, NumUARsPerPage: 1,

		MaxSQDescSz: mlx5entry.MaxSendSize, MaxRQDescSz: maxReceiveStride,
		MaxSendWQEBB: maxSendBlocks, MaxRecvWR: maxReceiveDepth, MaxSRQRecvWR: m.profile.MaxSRQDepth,
	})
	return c, nil
}

// checkOpening takes an empty request for that of a forked child, whose provider has its parent's answer.
func checkOpening(data []byte) error {
	switch request := abi.Decode[abi.Mlx5Context](data); {
	case request.Flags&abi.Mlx5ContextDEVX != 0:
		// libmlx5 asks for it unbidden, and then tries again without.
		return ib.Refuse(syscall.EOPNOTSUPP, "the device has no DEVX").Blamed(ib.Routine)
	case request.Flags != 0 || request.CompMask != 0:
		return ib.Refuse(syscall.EOPNOTSUPP, "the context's flags %#x or its comp_mask %#x are unknown",
			request.Flags, request.CompMask)
	case len(data) > 0 && request.MaxCQEVersion < cqeVersion:
		return ib.Refuse(syscall.EOPNOTSUPP,
			"the provider reads only CQEs of version 0, and the device writes version 1")
	}
	return nil
}

func (c *context) Annotate(command abi.Command, number uint32, data *device.DriverData) {
	switch command {
	case abi.CmdExtended | abi.CmdQueryDevice:
		data.Response = abi.Bytes(&abi.Mlx5QueryDeviceResp{
			ResponseLength: uint32(abi.Size[abi.Mlx5QueryDeviceResp]()), Flags: abi.Mlx5CanPadCQEs,
		})
	case abi.CmdAllocPD:
		data.Response = abi.Bytes(&abi.Mlx5AllocPDResp{PDN: number})
	case abi.CmdCreateAH:
		// The fabric routes by GID, so any MAC will do.
		data.Response = abi.Bytes(&abi.Mlx5CreateAHResp{
			ResponseLength: uint32(abi.Size[abi.Mlx5CreateAHResp]()), DMAC: roce.MAC{0x02, 5: 0x01},
		})
	case abi.CmdExtended | abi.CmdModifyQP:
		data.Response = abi.Bytes(&abi.Mlx5ModifyQPResp{
			ResponseLength: uint32(abi.Size[abi.Mlx5ModifyQPResp]()), DCTN: number,
		})
	}
}

func (c *context) FitQPN(_ ib.QPType, candidate roce.QPN) (roce.QPN, bool) { return candidate, true }

// sharedQueue is an SRQ that completions may name.
type sharedQueue struct {
	device.SRQ
	context *context
	number  roce.SRQN
}

func (c *context) CreateSRQ(spec device.SRQSpec, data *device.DriverData) (device.SRQ, error) {
	request, err := connectx.RequestOf[abi.Mlx5CreateSRQ](data)
	if err != nil {
		return nil, err
	}
	srq, err := c.NewSRQ(spec, request.BufAddr, request.DBAddr, data)
	if err != nil {
		return nil, err
	}
	if spec.XRC {
		c.users[uint32(spec.Number)] = request.UIdx
	}
	data.Response = abi.Bytes(&abi.Mlx5NumberResp{Number: uint32(spec.Number)})
	return &sharedQueue{srq, c, spec.Number}, nil
}

func (q *sharedQueue) Close() {
	delete(q.context.users, uint32(q.number))
	q.SRQ.Close()
}

func (c *context) Close() { c.File.Free(c.pages.Block) }

// SyncClock implements [device.ClockPage].
func (c *context) SyncClock() { c.clock.sync() }

// Poll implements [doorbell.Poller]. It also keeps the clock going, for programs that read it unannounced.
func (c *context) Poll() bool {
	c.clock.sync()
	c.PollArms()
	return c.registers.poll()
}
