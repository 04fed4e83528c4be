// Package symbols finds the functions, files and lines of a finding's frames, in the files of their modules.
//
// Clients name those files, so none is trusted. Reading them is slow, and must stay off the event loop.
package symbols

import (
	"context"
	"slices"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
)

// SystemFolder is where distributions install separate debug files.
const SystemFolder = "/usr/lib/debug"

// patience is all the time that a resolver spends on files. Frames then keep their module and offset.
const patience = 20 * time.Second

// Resolver remembers what it has read. It is not safe for concurrent use.
type Resolver struct {
	debugFolder string
	left        time.Duration
	known       map[report.Frame][]report.Frame
	// modules belongs to the goroutine of the look-up under way. One that outlasts the patience is the last.
	modules map[moduleID]*module
}

type moduleID struct{ path, buildID string }

// NewResolver returns a resolver that looks for separate debug files under a folder such as [SystemFolder].
func NewResolver(debugFolder string) *Resolver {
	return &Resolver{
		debugFolder: debugFolder, left: patience,
		known: map[report.Frame][]report.Frame{}, modules: map[moduleID]*module{},
	}
}

// Resolve fills in the findings, with the system's debug files, and returns them.
func Resolve(findings []report.Finding) []report.Finding {
	r := NewResolver(SystemFolder)
	for i := range findings {
		r.Resolve(&findings[i])
	}
	return findings
}

// Resolve gives a finding new sites, with what the files tell, and a frame for each inlined call.
func (r *Resolver) Resolve(f *report.Finding) {
	f.Sites = slices.Clone(f.Sites)
	for i, site := range f.Sites {
		var frames []report.Frame
		for _, frame := range site.Frames {
			frames = append(frames, r.expand(frame)...)
		}
		f.Sites[i].Frames = frames
	}
}

func (r *Resolver) expand(frame report.Frame) []report.Frame {
	if r.known[frame] == nil && frame.Function == "" && frame.File == "" && r.left > 0 {
		r.known[frame] = r.lookUpInTime(frame)
	}
	if frames := r.known[frame]; frames != nil {
		return frames
	}
	return []report.Frame{frame}
}

// lookUpInTime leaves behind a look-up that hangs, as on a stalled file system.
func (r *Resolver) lookUpInTime(frame report.Frame) []report.Frame {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), r.left)
	defer cancel()
	found := make(chan []report.Frame, 1)
	go func() { found <- r.lookUp(ctx, frame) }()
	select {
	case frames := <-found:
		r.left -= time.Since(start)
		return frames
	case <-ctx.Done():
		r.left = 0
		return nil
	}
}

func (r *Resolver) lookUp(ctx context.Context, frame report.Frame) (frames []report.Frame) {
	frames = []report.Frame{frame}
	// debug/elf and debug/dwarf say that they may panic on malformed files.
	defer func() { _ = recover() }()
	id := moduleID{frame.Module, frame.BuildID}
	m := r.modules[id]
	if m == nil {
		m = &module{}
		r.modules[id] = m
		m.load(ctx, id, r.debugFolder, !frame.InLibrary())
	}
	frames[0].Function = m.functionAt(frame.Offset)
	if m.source != nil {
		frames = m.source.framesAt(ctx, frames[0])
	}
	return frames
}
