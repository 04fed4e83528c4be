package fault

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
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

func itself(s string) string { return s }

func (p *parser) parseDevice(s string) error {
	if !slices.Contains(p.names.Devices, s) {
		return fmt.Errorf("unknown device %q; choose from %s", s, strings.Join(p.names.Devices, ", "))
	}
	if p.Action == LoseDoorbells && !slices.Contains(p.names.DoorbellLosers, s) {
		return fmt.Errorf("%s never loses doorbells; choose from %s", s, strings.Join(p.names.DoorbellLosers, ", "))
	}
	p.device = s
	return p.checkPort()
}

func (p *parser) parsePort(s string) error {
	n, err := strconv.ParseUint(s, 10, 8)
	if err != nil || n == 0 {
		return fmt.Errorf("%q is not a port number, such as 1 or 2", s)
	}
	p.port = uint8(n)
	return p.checkPort()
}

// checkPort refuses a port that none of the rule's devices has.
func (p *parser) checkPort() error {
	most := 1
	for i, ports := range p.names.Ports {
		if p.device == "" || p.device == p.names.Devices[i] {
			most = max(most, ports)
		}
	}
	switch {
	case int(p.port) <= most:
		return nil
	case p.device == "":
		return fmt.Errorf("no device has a port %d", p.port)
	}
	return fmt.Errorf("%s has no port %d", p.device, p.port)
}

func (p *parser) parseMove(s string) error {
	a, b, _ := strings.Cut(s, "-")
	from, fromErr := strconv.ParseUint(a, 10, 8)
	to, toErr := strconv.ParseUint(b, 10, 8)
	if fromErr != nil || toErr != nil || from == to || max(from, to) >= link.GIDTableSize {
		return fmt.Errorf("%q is not two different GID indices up to %d, such as 3-7", s, link.GIDTableSize-1)
	}
	p.move = link.GIDMove{From: uint8(from), To: uint8(to)}
	return nil
}

func (p *parser) parseVerb(s string) error {
	i, err := choose("verb", strings.TrimPrefix(s, "ibv_"), p.names.Verbs, itself)
	if err == nil {
		p.verb = p.names.Verbs[i]
	}
	return err
}

func (p *parser) parseOpcode(s string) error {
	classes := opcodeClasses
	if p.Action == Complete {
		classes = slices.DeleteFunc(slices.Clone(classes), func(c opcodeClass) bool { return c.requests == nil })
	}
	i, err := choose("opcode", s, classes, func(c opcodeClass) string { return c.name })
	if err == nil {
		p.opcode = &classes[i]
	}
	return err
}

func (p *parser) parseStatus(s string) error {
	statuses := ib.Failures()
	i, err := choose("status", strings.TrimPrefix(s, "IBV_WC_"), statuses, ib.Status.String)
	p.status = statuses[i]
	return err
}

type errno struct {
	name  string
	value syscall.Errno
}

var errnos = []errno{
	{"EACCES", syscall.EACCES}, {"EAGAIN", syscall.EAGAIN}, {"EBUSY", syscall.EBUSY}, {"EFAULT", syscall.EFAULT},
	{"EINTR", syscall.EINTR}, {"EINVAL", syscall.EINVAL}, {"EIO", syscall.EIO}, {"EMFILE", syscall.EMFILE},
	{"ENETUNREACH", syscall.ENETUNREACH}, {"ENODEV", syscall.ENODEV}, {"ENOENT", syscall.ENOENT},
	{"ENOMEM", syscall.ENOMEM},
	{"ENOSPC", syscall.ENOSPC}, {"ENOSYS", syscall.ENOSYS}, {"EOPNOTSUPP", syscall.EOPNOTSUPP},
	{"EPERM", syscall.EPERM},
	{"ETIMEDOUT", syscall.ETIMEDOUT},
}

func (p *parser) parseErrno(s string) error {
	i, err := choose("errno", s, errnos, func(e errno) string { return e.name })
	p.errno = errnos[i].value
	return err
}

// parseNumber takes decimal and hexadecimal; a leading zero does not mean octal.
func parseNumber(s string) (uint64, error) {
	if digits, ok := strings.CutPrefix(s, "0x"); ok {
		return strconv.ParseUint(digits, 16, 64)
	}
	return strconv.ParseUint(s, 10, 64)
}

func (p *parser) parseQP(s string) error {
	n, err := parseNumber(s)
	if err != nil || n == 0 || n > uint64(roce.MulticastQPN) {
		return fmt.Errorf("%q is not a QP number, such as 0x12 or 18", s)
	}
	p.qp = roce.QPN(n)
	return nil
}

func parseSpan(into *span, s string, limits span) error {
	from, to, isRange := strings.Cut(s, "-")
	first, err := parseNumber(from)
	last := first
	if isRange && err == nil {
		last = limits.last
		if to != "" {
			last, err = parseNumber(to)
		}
	}
	switch {
	case err == nil && max(first, last) > limits.last:
		return fmt.Errorf("the largest value is %d", limits.last)
	case err != nil || last < first:
		return fmt.Errorf("%q is not a number or a range, such as 3, 3-5 or 3-", s)
	case first < limits.first:
		return fmt.Errorf("counting starts at %d", limits.first)
	}
	*into = span{first, last}
	return nil
}

func parseTime(into *time.Duration, s string) (err error) {
	if *into, err = time.ParseDuration(s); err != nil || *into <= 0 || *into > maxTime {
		return fmt.Errorf("%q is not a time above zero and up to 24h, such as 50us, 2ms or 1.5s", s)
	}
	return nil
}

// parseQuantity reads a number that is followed by a unit and lies between two bounds.
func parseQuantity(s, unit string, least, most float64) (float64, bool) {
	digits, hasUnit := strings.CutSuffix(s, unit)
	v, err := strconv.ParseFloat(digits, 64)
	return v, hasUnit && err == nil && least <= v && v <= most
}

func (p *parser) parseChance(s string) error {
	percent, ok := parseQuantity(s, "%", 0, 100)
	switch {
	case p.chance >= 0:
		return errors.New("the chance is given twice")
	case !ok:
		return fmt.Errorf("%q is not a chance from 0%% to 100%%, such as 5%% or 0.1%%", s)
	}
	p.chance = percent / 100
	return nil
}

func (p *parser) parseRate(s string) error {
	for unit, size := range map[string]float64{"kbit": 1e3, "mbit": 1e6, "gbit": 1e9} {
		if v, ok := parseQuantity(strings.ToLower(s), unit, 1e3/size, 1e12/size); ok {
			p.bitsPerSecond = v * size
			return nil
		}
	}
	return fmt.Errorf("%q is not a rate from 1kbit to 1000gbit; the units are kbit, mbit and gbit", s)
}

func (p *parser) parseScale(s string) error {
	var ok bool
	p.scale, ok = parseQuantity(s, "", 0.001, maxScale)
	if !ok {
		return fmt.Errorf("%q is not a factor from 0.001 to %.0f", s, maxScale)
	}
	return nil
}

func (p *parser) parseEnds(s string) error {
	a, b, _ := strings.Cut(s, "-")
	if strings.HasPrefix(s, "host") {
		return p.parseSides(a, b)
	}
	for i, text := range []string{a, b} {
		addr, err := netip.ParseAddr(text)
		if err != nil || addr.Zone() != "" {
			return fmt.Errorf("%q is not two IP addresses, such as 10.0.0.1-10.0.0.2", s)
		}
		p.ends[i] = addr.Unmap()
	}
	if p.ends[0].Is4() != p.ends[1].Is4() {
		return fmt.Errorf("%v and %v are of different IP versions, so no packet passes between them", p.ends[0],
			p.ends[1])
	}
	return nil
}
