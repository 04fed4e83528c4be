package proto

import (
	"strings"

	"github.com/rxed-project/rxed/emulator/report"
)

// Escape is the File of [OpEscaped].
type Escape uint64

// The causes, as [report.EscapeCause] explains them.
const (
	EscapeEnvironment Escape = iota
	EscapePreload
	EscapeSudo
	EscapeStatic
)

// maxCommand bounds the name of a program that has escaped.
const maxCommand = 255

// DecodeEscape takes an [OpEscaped] apart. Its payload is the run's token, a slash and the program's name.
func DecodeEscape(request Request, payload []byte) (token string, escape report.Escape, ok bool) {
	causes := [...]report.EscapeCause{
		EscapeEnvironment: report.EscapeEnvironment, EscapePreload: report.EscapePreload,
		EscapeSudo: report.EscapeSudo, EscapeStatic: report.EscapeStatic,
	}
	token, command, ok := strings.Cut(string(payload), "/")
	if !ok || request.File >= uint64(len(causes)) {
		return "", report.Escape{}, false
	}
	return token, report.Escape{Command: command[:min(len(command), maxCommand)], Cause: causes[request.File]}, true
}
