package fault

import (
	"errors"
	"fmt"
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

// This file reads the values of actions and keys.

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
	i, err := choose("verb", strings.TrimPrefix(s, "ibv_"), p.names.Verbs, func(verb string) string { return verb })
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

func (p *parser) parseHost(into *string, s string) error {
	switch hosts := p.names.Hosts; {
	case len(hosts) == 0:
		return errors.New(`only the daemon of "rxed cluster" has hosts`)
	case !slices.Contains(hosts, s):
		return fmt.Errorf("unknown host %q; the cluster has %s to %s", s, hosts[0], hosts[len(hosts)-1])
	}
	*into = s
	return nil
}

// parseHosts reads HOST[+HOST]...
func (p *parser) parseHosts(into *[]string, s string) error {
	*into = strings.Split(s, "+")
	for i, name := range *into {
		if err := p.parseHost(&(*into)[i], name); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) parseVictims(s string) error { return p.parseHosts(&p.sides[0], s) }

func (p *parser) parseSides(a, b string) error {
	for i, side := range []string{a, b} {
		if err := p.parseHosts(&p.sides[i], side); err != nil {
			return err
		}
	}
	for _, host := range p.sides[0] {
		if slices.Contains(p.sides[1], host) {
			return fmt.Errorf("%s is on both sides", host)
		}
	}
	return nil
}

func (p *parser) parseFrom(s string) error {
	err := p.parseHost(&p.from, s)
	if err == nil && p.CutsHosts() && !slices.Contains(slices.Concat(p.sides[:]...), s) {
		return fmt.Errorf("%s is on neither side of the partition", s)
	}
	return err
}
