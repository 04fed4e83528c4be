package report

import (
	"fmt"
	"path"
	"regexp"
	"slices"
)

var (
	libraryModule = regexp.MustCompile(
		`^(lib(ibverbs|rdmacm|mlx[45]|erdma|c|pthread|stdc\+\+|[alt]san)(-[0-9.]+)?|lib\w+-rdmav\d+|ld-[\w.-]+)\.so`)
	// libraryFile matches the sources of library code that is compiled into a program.
	libraryFile = regexp.MustCompile(`(^|/)(infiniband/verbs\.h|rdma/rdma_(cma|verbs)\.h)$|/include/c\+\+/|^/rustc/`)
	// libraryFunction matches rxed's Go library, the Go runtime, and the C runtime's entry point.
	libraryFunction = regexp.MustCompile(`^((runtime|sync)\.|_start$|` +
		`github\.com/rxed-project/rxed/(verbs(/cm|/rdmanet|/verbstest)?\.|(verbs/)?internal/))`)
	// inlineVerb matches the functions of verbs.h, which an unoptimised program has copies of.
	inlineVerb = regexp.MustCompile(`^_*ibv_`)
)

// InLibrary reports whether the frame belongs to the RDMA libraries or a language's runtime, and not to their user.
func (f Frame) InLibrary() bool {
	return libraryModule.MatchString(path.Base(f.Module)) || libraryFile.MatchString(f.File) ||
		libraryFunction.MatchString(f.Function) || f.File == "" && inlineVerb.MatchString(f.Function)
}

// String names the frame as well as it is known, as in "send_block (file.c:123)".
func (f Frame) String() string {
	place := fmt.Sprintf("%s+%#x", path.Base(f.Module), f.Offset)
	if f.File != "" && f.Line > 0 {
		place = fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
	}
	if f.Function == "" {
		return place
	}
	return f.Function + " (" + place + ")"
}

// Caller returns the innermost frame that is the user's, if there is one.
func (s Site) Caller() (Frame, bool) {
	i := slices.IndexFunc(s.Frames, func(f Frame) bool { return !f.InLibrary() })
	if i < 0 {
		return Frame{}, false
	}
	return s.Frames[i], true
}

// Lines returns [Finding.String], and then a line for each site, such as "lost at resize (file.c:123)".
func (f Finding) Lines() []string {
	lines := []string{f.String()}
	for _, site := range f.Sites {
		caller, known := site.Caller()
		switch {
		case known && site.Role == RoleCall:
			lines = append(lines, fmt.Sprint("at ", caller))
		case known:
			lines = append(lines, fmt.Sprintf("%s at %v", site.Role, caller))
		}
	}
	return lines
}
