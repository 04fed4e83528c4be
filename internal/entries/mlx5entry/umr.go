package mlx5entry

import (
	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// BindSize is that of the WQE which binds a window. Its list has one entry, and is padded to a block.
const BindSize = 3 * abi.Mlx5Block

var keyRights = [...]struct {
	access ib.Access
	flag   uint8
}{{ib.RemoteRead, abi.Mlx5KeyRead}, {ib.RemoteWrite, abi.Mlx5KeyWrite}, {ib.RemoteAtomic, abi.Mlx5KeyAtomic}}

// decodeUMR reads a change of the window with a key: a bind, an invalidation, or the bind of no bytes.
func decodeUMR(r *ib.SendRequest, s *segments, key roce.Key) error {
	const tagMask = 0xff
	control, err := take[abi.Mlx5UMRControl](s, "UMR control")
	if err != nil {
		return err
	}
	contextAt := s.at
	context, err := take[abi.Mlx5KeyContext](s, "mkey context")
	if err != nil {
		return err
	}
	frees := context.Free&abi.Mlx5KeyFree != 0
	if frees && control.Flags&abi.Mlx5UMRCheckQPN != 0 {
		r.Opcode, r.Invalidate = ib.LocalInvalidate, key
		return nil
	}
	b := &r.More().Bind
	b.NewKey = key&^tagMask | roce.Key(be.Uint32(context.QPNMKey[:])&tagMask)
	if frees {
		return nil
	}
	if control.Flags&abi.Mlx5UMRInline == 0 {
		return malformed("UMR control", Unit,
			"flags lacks MLX5_WQE_UMR_CTRL_FLAG_INLINE, and a window's list is inline")
	}
	entry, err := take[abi.Mlx5Data](s, "KLM")
	if err != nil {
		return err
	}
	b.Region, b.Addr = roce.Key(be.Uint32(entry.LKey[:])), be.Uint64(entry.Addr[:])
	b.Length = be.Uint64(context.Len[:])
	switch start, listed := be.Uint64(context.StartAddr[:]), uint64(be.Uint32(entry.ByteCount[:])); {
	case b.Length > listed:
		return malformed("mkey context", contextAt, "len is %d, and a window has one KLM, whose byte_count is %d",
			b.Length, listed)
	case start != b.Addr && start != 0:
		return malformed("mkey context", contextAt, "start_addr is %#x, and must be 0 or the KLM's address, %#x",
			start, b.Addr)
	case start != b.Addr:
		b.Access = ib.ZeroBased
	}
	for _, right := range keyRights {
		if context.AccessFlags&right.flag != 0 {
			b.Access |= right.access
		}
	}
	return nil
}
