package core

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

const (
	localLink  = "local"
	maxDevices = 32
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// spec is a parsed device specification.
type spec struct {
	text  string
	name  string
	kind  *device.Kind
	model device.Model
	// link is the link= value. driver is unset for the local link.
	link       string
	driver     link.Driver
	linkConfig link.Config
	options    map[string]string
}

// CheckDevices reports what is wrong with a list of device specifications, short of what only starting them can show.
func CheckDevices(specifications []string, links link.Drivers) error {
	_, err := parseSpecs(specifications, links)
	return err
}

// parseSpecs returns the default devices for an empty list.
func parseSpecs(texts []string, links link.Drivers) ([]*spec, error) {
	if len(texts) == 0 {
		texts = modelNames()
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
		if err == nil && s.model.Profile().InfiniBand && s.link != localLink {
			err = errors.New("an InfiniBand port works on the local link only")
		}
		if err != nil {
			return nil, fmt.Errorf("device %q: %w", s.text, err)
		}
	}
	return specs, nil
}

func modelNames() (names []string) {
	for _, kind := range kinds() {
		names = append(names, kind.Name)
	}
	return names
}

func parseSpec(text string, links link.Drivers) (*spec, error) {
	fields := strings.Split(text, ",")
	i := slices.Index(modelNames(), fields[0])
	if i < 0 {
		return nil, fmt.Errorf("it must start with a model, one of %s", strings.Join(modelNames(), ", "))
	}
	s := &spec{text: text, kind: kinds()[i], link: localLink, options: map[string]string{}}
	s.linkConfig.Options = map[string]string{}
	given := map[string]string{}
	for _, field := range fields[1:] {
		key, value, _ := strings.Cut(field, "=")
		if value == "" {
			return nil, fmt.Errorf("%q is not of the form KEY=VALUE", field)
		}
		if _, twice := given[key]; twice && key != "addr" {
			return nil, fmt.Errorf("%s is given twice", key)
		}
		given[key] = value
		if err := s.set(key, value, links); err != nil {
			return nil, err
		}
	}
	common, linkKeys := []string{"name", "addr", "link", "mtu"}, s.driver.Keys
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch {
		case slices.Contains(s.kind.Keys, key):
			s.options[key] = given[key]
		case slices.Contains(linkKeys, key):
			s.linkConfig.Options[key] = given[key]
		case !slices.Contains(common, key):
			return nil, fmt.Errorf("unknown key %q; this model and link have %s", key,
				strings.Join(slices.Concat(common, s.kind.Keys, linkKeys), ", "))
		}
	}
	return s, nil
}

// set takes a key that every device has, and ignores others.
func (s *spec) set(key, value string, links link.Drivers) error {
	switch key {
	case "name":
		s.name = value
		if !validName.MatchString(value) || value == proto.NodeCM {
			return fmt.Errorf("%q cannot be a name; use up to 63 letters, digits, '_', '-' and '.'", value)
		}
	case "addr":
		return s.addAddress(value)
	case "mtu":
		for mtu := ib.MTU256; mtu <= ib.MTU4096; mtu++ {
			if value == strconv.Itoa(mtu.Bytes()) {
				s.linkConfig.MTU = mtu
				return nil
			}
		}
		return fmt.Errorf("mtu is %q, and must be 256, 512, 1024, 2048 or 4096", value)
	case "link":
		name, argument, _ := strings.Cut(value, ":")
		driver, known := links[name]
		s.link, s.driver, s.linkConfig.Argument = value, driver, argument
		if !known && value != localLink {
			names := append([]string{localLink}, slices.Sorted(maps.Keys(links))...)
			return fmt.Errorf("link is %q, and the links here are %s", value, strings.Join(names, ", "))
		}
	}
	return nil
}

func (s *spec) addAddress(value string) error {
	prefix, err := netip.ParsePrefix(value)
	if addr, addrErr := netip.ParseAddr(value); addrErr == nil {
		addr = addr.Unmap().WithZone("")
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch addr := prefix.Addr(); {
	case err != nil || addr.Is4In6():
		return fmt.Errorf("addr is %q, and must be an IP address, with or without /BITS", value)
	case addr.IsUnspecified() || addr.IsMulticast():
		return fmt.Errorf("addr is %q, and must be the address of one host", value)
	case len(s.linkConfig.Addresses) == link.GIDTableSize-1:
		return fmt.Errorf("a device can have %d addresses", link.GIDTableSize-1)
	}
	s.linkConfig.Addresses = append(s.linkConfig.Addresses, prefix)
	return nil
}
