package core

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/link"
)

const maxDevices = 32

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

func isName(text string) bool { return validName.MatchString(text) && text != proto.NodeCM }

func badName(text string) error {
	return fmt.Errorf("%q cannot be a name; use up to 63 letters, digits, '_', '-' and '.'", text)
}

// spec is a parsed device specification.
type spec struct {
	text    string
	name    string
	kind    *device.Kind
	model   device.Model
	ports   []*portSpec
	options map[string]string
}

// CheckDevices reports what is wrong with a list of device specifications, short of what only starting them can show.
func CheckDevices(specifications []string, links link.Drivers) error {
	_, err := parseSpecs(specifications, links)
	return err
}

// parseSpecs returns the default devices for an empty list.
func parseSpecs(texts []string, links link.Drivers) ([]*spec, error) {
	if len(texts) == 0 {
		texts = defaultSpecs()
	}
	if len(texts) > maxDevices {
		return nil, fmt.Errorf("a daemon can have %d devices, not %d", maxDevices, len(texts))
	}
	var specs []*spec
	named := map[string]bool{}
	for _, text := range texts {
		s, err := parseSpec(text, links)
		if err == nil && named[s.name] {
			err = fmt.Errorf("another device is named %s", s.name)
		}
		if err != nil {
			return nil, fmt.Errorf("device %q: %w", text, err)
		}
		named[s.name] = s.name != ""
		specs = append(specs, s)
	}
	for _, s := range specs {
		for n := 0; s.name == ""; n++ {
			if name := s.kind.Prefix + strconv.Itoa(n); !named[name] {
				s.name, named[name] = name, true
			}
		}
		var err error
		s.model, err = s.kind.New(s.name, s.options)
		if err == nil {
			err = s.checkPorts()
		}
		if err != nil {
			return nil, fmt.Errorf("device %q: %w", s.text, err)
		}
	}
	return specs, nil
}

func defaultSpecs() (texts []string) {
	for _, kind := range kinds() {
		if !kind.Optional {
			texts = append(texts, kind.Name)
		}
	}
	return texts
}

// ModelNames lists every model. Each name is the specification of a device.
func ModelNames() (names []string) {
	for _, kind := range kinds() {
		names = append(names, kind.Name)
	}
	return names
}

// checkPorts refuses what the model's ports cannot have.
func (s *spec) checkPorts() error {
	profile, limit := s.model.Profile(), link.GIDTableSize-1
	switch {
	case profile.PairedGIDs:
		limit = link.MaxPairedAddresses
	case profile.InfiniBand:
		limit-- // for the GID of the port's GUID
	}
	for _, p := range s.ports {
		switch {
		case profile.InfiniBand && p.link != localLink:
			return errors.New("an InfiniBand port works on the local link only")
		case profile.MACBasedGIDs && (p.link != localLink || len(p.config.Addresses) > 0):
			return errors.New("a port whose GID is made of its MAC takes no address, and works on the local link only")
		case profile.InfiniBand && p.vlan != 0:
			return errors.New("an InfiniBand port has no VLANs")
		case p.vlan != 0 && p.link != localLink && !p.driver.Tags:
			return fmt.Errorf("link=%s leaves VLANs to the machine; use an address of a VLAN interface", p.link)
		case len(p.config.Addresses) > limit:
			return fmt.Errorf("a port of this device can have %d addresses", limit)
		}
	}
	return nil
}

func parseSpec(text string, links link.Drivers) (*spec, error) {
	fields := strings.Split(text, ",")
	i := slices.Index(ModelNames(), fields[0])
	if i < 0 {
		return nil, fmt.Errorf("it must start with a model, one of %s", strings.Join(ModelNames(), ", "))
	}
	s := &spec{text: text, kind: kinds()[i], options: map[string]string{}}
	given, err := splitKeys(fields[1:])
	if err != nil {
		return nil, err
	}
	if err := s.takePorts(given, links); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch value := given[key][0]; {
		case slices.Contains(s.kind.Keys, key):
			s.options[key] = value
		case key != "name":
			return nil, s.unknownKey(key)
		case !isName(value):
			return nil, badName(value)
		default:
			s.name = value
		}
	}
	return s, nil
}

// splitKeys returns the values of each key. Only addresses can be several.
func splitKeys(fields []string) (map[string][]string, error) {
	given := map[string][]string{}
	for _, field := range fields {
		key, value, _ := strings.Cut(field, "=")
		switch {
		case value == "":
			return nil, fmt.Errorf("%q is not of the form KEY=VALUE", field)
		case given[key] != nil && key != "addr" && !strings.HasSuffix(key, ".addr"):
			return nil, fmt.Errorf("%s is given twice", key)
		}
		given[key] = append(given[key], value)
	}
	return given, nil
}

// takePorts reads the number of ports and the keys of each, and deletes those from given.
func (s *spec) takePorts(given map[string][]string, links link.Drivers) error {
	count := 1
	if values := given["ports"]; values != nil && s.kind.MaxPorts > 1 {
		delete(given, "ports")
		count, _ = strconv.Atoi(values[0]) // what is no number is out of range
		if count < 1 || count > s.kind.MaxPorts {
			return fmt.Errorf("ports is %q, and %s can have from 1 to %d", values[0], s.kind.Name, s.kind.MaxPorts)
		}
	}
	for i := range count {
		port, err := takePort(given, portPrefix(i+1), links)
		if err != nil {
			return err
		}
		s.ports = append(s.ports, port)
	}
	return nil
}

func (s *spec) unknownKey(key string) error {
	for number := len(s.ports) + 1; number <= s.kind.MaxPorts; number++ {
		if strings.HasPrefix(key, portPrefix(number)) {
			return fmt.Errorf("%s needs ports=%d", key, number)
		}
	}
	known := []string{"name"}
	for i, port := range s.ports {
		for _, key := range port.keys() {
			known = append(known, portPrefix(i+1)+key)
		}
	}
	if s.kind.MaxPorts > 1 {
		known = append(known, "ports")
	}
	return fmt.Errorf("unknown key %q; this model and link have %s", key,
		strings.Join(append(known, s.kind.Keys...), ", "))
}
