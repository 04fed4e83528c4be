package proto

import (
	"strings"

	"github.com/rxed-project/rxed/internal/ib"
)

// Escape is the File of [OpEscaped].
type Escape uint64

// The causes, as [ib.EscapeCause] explains them.
const (
	EscapeEnvironment Escape = iota
	EscapePreload
	EscapeSudo
	EscapeStatic
)

// maxCommand bounds the name of a program that has escaped.
const maxCommand = 255

// DecodeEscape takes an [OpEscaped] apart. Its payload is the run's token, a slash and the program's name.
func DecodeEscape(request Request, payload []byte) (token string, escape ib.Escape, ok bool) {
	causes := [...]ib.EscapeCause{
		EscapeEnvironment: ib.EscapeEnvironment, EscapePreload: ib.EscapePreload,
		EscapeSudo: ib.EscapeSudo, EscapeStatic: ib.EscapeStatic,
	}
	token, command, ok := strings.Cut(string(payload), "/")
	if !ok || request.File >= uint64(len(causes)) {
		return "", ib.Escape{}, false
	}
	return token, ib.Escape{Command: command[:min(len(command), maxCommand)], Cause: causes[request.File]}, true
}
