package fault

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/wire/roce"
)

// Names are the words that depend on the daemon.
type Names struct {
	Devices, Verbs []string
	// Ports holds the number of ports of each of Devices.
	Ports []int
	// DoorbellLosers are those of Devices whose hardware can lose doorbells.
	DoorbellLosers []string
	// Hosts is empty outside a cluster.
	Hosts []string
}

// SyntaxError says where a rule is wrong.
type SyntaxError struct {
	Rule string
	// Offset is that of the first byte of the wrong word.
	Offset int
	Err    error
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("fault rule %q, column %d: %v", e.Rule, e.Offset+1, e.Err)
}

type parser struct {
	Rule
	names Names
}

// syntax is the form of an action: NAME[=VALUE][,KEY=VALUE]...
type syntax struct {
	name string
	// value is nil if the action takes none.
	value func(*parser, string) error
	// example is set if the value is required.
	example string
	keys    string
}

const (
	deviceKeys = "device qp opcode psn nth chance after for host from to"
	packetKeys = deviceKeys + " port"
	maxScale   = 1e6
	maxTime    = 24 * time.Hour
)

var syntaxes = [NumActions]syntax{
	Drop:      {"drop", (*parser).parseChance, "", packetKeys},
	Duplicate: {"duplicate", (*parser).parseChance, "", packetKeys},
	Reorder:   {"reorder", (*parser).parseChance, "", packetKeys},
	Corrupt:   {"corrupt", (*parser).parseChance, "", packetKeys},
	Delay: {"delay", func(p *parser, s string) error { return parseTime(&p.delay, s) }, "2ms",
		"jitter " + packetKeys},
	Rate:          {"rate", (*parser).parseRate, "100mbit", packetKeys},
	ECN:           {"ecn", (*parser).parseChance, "", packetKeys},
	Partition:     {"partition", (*parser).parseEnds, "10.0.0.1-10.0.0.2", "nth after for from"},
	Fail:          {"fail", (*parser).parseVerb, "reg_mr", "errno device nth chance after for host"},
	Complete:      {"complete", (*parser).parseStatus, "REM_ACCESS_ERR", "device qp opcode nth chance after for port host"},
	QPError:       {"qp-error", nil, "", "device qp opcode psn nth chance after port host"},
	PortDown:      {"port-down", nil, "", packetKeys},
	Fatal:         {"fatal", nil, "", "device qp opcode psn nth chance after host"},
	LoseDoorbells: {"lose-doorbells", nil, "", deviceKeys},
	TimeScale:     {"timescale", (*parser).parseScale, "60", "after for"},
	Unlucky:       {"unlucky", nil, "", "device qp after for port host"},
	MoveGID:       {"move-gid", (*parser).parseMove, "3-7", packetKeys},
	Isolate:       {"isolate", (*parser).parseVictims, "host2", "after for"},
	Crash:         {"crash", (*parser).parseVictims, "host2", "after for"},
}

var keys = map[string]func(*parser, string) error{
	"device": (*parser).parseDevice,
	"port":   (*parser).parsePort,
	"host":   func(p *parser, s string) error { return p.parseHost(&p.host, s) },
	"from":   (*parser).parseFrom,
	"to":     func(p *parser, s string) error { return p.parseHost(&p.to, s) },
	"qp":     (*parser).parseQP,
	"opcode": (*parser).parseOpcode,
	"chance": (*parser).parseChance,
	"errno":  (*parser).parseErrno,
	"psn":    func(p *parser, s string) error { return parseSpan(&p.psn, s, span{0, uint64(roce.MaxPSN)}) },
	"nth":    func(p *parser, s string) error { return parseSpan(&p.nth, s, span{1, math.MaxUint64}) },
	"after":  func(p *parser, s string) error { return parseTime(&p.after, s) },
	"for":    func(p *parser, s string) error { return parseTime(&p.during, s) },
	"jitter": func(p *parser, s string) error { return parseTime(&p.jitter, s) },
}

// Parse reads a rule. Its error is a [*SyntaxError].
func Parse(text string, names Names) (Rule, error) {
	p := parser{Rule{Text: text, psn: everything, nth: everything, chance: -1, errno: syscall.ENOMEM}, names}
	var given []string
	offset := 0
	for field := range strings.SplitSeq(text, ",") {
		name, value, hasValue := strings.Cut(field, "=")
		parse, err := p.field(name, hasValue, given)
		if err != nil {
			return Rule{}, &SyntaxError{text, offset, err}
		}
		if hasValue {
			if err := parse(&p, value); err != nil {
				return Rule{}, &SyntaxError{text, offset + len(name) + 1, err}
			}
		}
		given, offset = append(given, name), offset+len(field)+1
	}
	if p.chance < 0 {
		p.chance = 1
	}
	return p.Rule, nil
}

// field checks the name of a field that follows the given ones, and returns the parser of its value.
func (p *parser) field(name string, hasValue bool, given []string) (func(*parser, string) error, error) {
	if len(given) == 0 {
		return p.action(name, hasValue)
	}
	allowed := strings.Fields(syntaxes[p.Action].keys)
	switch {
	case slices.ContainsFunc(syntaxes[:], func(s syntax) bool { return s.name == name }):
		return nil, fmt.Errorf("a rule has one action; give %s as a rule of its own", name)
	case !slices.Contains(allowed, name):
		return nil, fmt.Errorf("%v has no key %q; choose from %s", p.Action, name, strings.Join(allowed, ", "))
	case slices.Contains(given, name):
		return nil, fmt.Errorf("%s is given twice", name)
	case name == "nth" && p.CutsHosts():
		return nil, errors.New("a partition of hosts also cuts TCP, whose packets nth cannot count; use after and for")
	case !hasValue:
		return nil, fmt.Errorf("%s needs a value, as in %[1]s=VALUE", name)
	}
	return keys[name], nil
}

func (p *parser) action(name string, hasValue bool) (func(*parser, string) error, error) {
	i, err := choose("action", name, syntaxes[:], func(s syntax) string { return s.name })
	if err != nil {
		return nil, err
	}
	p.Action = Action(i)
	s := &syntaxes[i]
	switch {
	case p.Action == LoseDoorbells && len(p.names.DoorbellLosers) == 0:
		return nil, errors.New("only erdma loses doorbells, and the daemon has no such device")
	case hasValue && s.value == nil:
		return nil, fmt.Errorf("%s takes no value; its keys are %s", s.name, strings.ReplaceAll(s.keys, " ", ", "))
	case !hasValue && s.example != "":
		return nil, fmt.Errorf("%s needs a value, as in %[1]s=%s", s.name, s.example)
	}
	return s.value, nil
}

// choose returns the index of the choice with the given name, in either case.
func choose[T any](kind, word string, choices []T, nameOf func(T) string) (int, error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = nameOf(choice)
		if strings.EqualFold(names[i], word) {
			return i, nil
		}
	}
	return 0, fmt.Errorf("unknown %s %q; choose from %s", kind, word, strings.Join(names, ", "))
}
