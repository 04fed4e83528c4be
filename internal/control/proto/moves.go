package proto

import (
	"structs"
	"sync/atomic"
)

// EnvPin makes the shim send [OpPin], unless it is empty.
const EnvPin = "RXED_PIN"

// MaxMoves bounds the moves that follow one request.
const MaxMoves = 256

// Moves is the pages that a process is to move into its pin file, or back out of it.
//
// The daemon writes the list while it serves a request. The process carries it out before it sends the next,
// so nothing new is registered meanwhile. If it has nothing to send, it sends [OpMoved].
type Moves struct {
	_     structs.HostLayout
	Count atomic.Uint32
	// Done is set by the process. Without it, the moves in are void, and the moves back are listed again.
	Done atomic.Bool
	// More says that further moves back are waiting for room in the list.
	More atomic.Bool
	List [MaxMoves]Move
}

// Move concerns Length bytes at Offset in the pin file, which belong, or last were, at Addr.
type Move struct {
	_ structs.HostLayout
	Range
	Offset uint64
	Kind   MoveKind
	// For a move in, the process says how many of the bytes it has moved, from the first on, and why no more.
	Obstacle atomic.Uint32
	Moved    atomic.Uint64
}

// MoveKind is the direction of a move.
type MoveKind uint32

// The kinds.
const (
	MoveIn MoveKind = iota
	// MoveBack gives the process private pages again, and frees that part of the file, which is never used again.
	MoveBack
	// MoveBackInUse is MoveBack for addresses that the daemon may be reading or writing.
	MoveBackInUse
)

// Obstacle is why a process has not moved pages that it could have been expected to.
type Obstacle uint32

// The obstacles.
const (
	// NoObstacle goes with memory that is never moved, such as a stack.
	NoObstacle Obstacle = iota
	ObstacleMappings
	ObstacleUnsupported
	ObstacleFileLimit
	ObstacleFailure
)

// MaxPinnedMappings bounds the mappings that the daemon makes of one pin file,
// and the private ones that are left in the process by moves back.
const MaxPinnedMappings = 8192
