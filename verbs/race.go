//go:build race

package verbs

import (
	"runtime"
	"unsafe"
)

// The race detector ignores mapped memory, so it cannot see that a completion
// follows the posts that caused it. Any QP may reach any other, hence one token.
var raceToken byte

func racePosted()    { runtime.RaceReleaseMerge(unsafe.Pointer(&raceToken)) }
func raceCompleted() { runtime.RaceAcquire(unsafe.Pointer(&raceToken)) }
