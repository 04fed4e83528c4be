package core

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
	"github.com/rxed-project/rxed/wire/roce"
)

const localLink = "local"

// portSpec is the part of a device specification that concerns one port.
type portSpec struct {
	// link is the link= value. driver is unset for the local link.
	link   string
	driver link.Driver
	config link.Config
	vlan   roce.VLAN
}

// portPrefix starts the keys of a port. Those of the first have none.
func portPrefix(number int) string {
	if number == 1 {
		return ""
	}
	return "port" + strconv.Itoa(number) + "."
}

// takePort reads the keys that have a prefix, and deletes from given those that it knows.
func takePort(given map[string][]string, prefix string, links link.Drivers) (*portSpec, error) {
	p := &portSpec{link: localLink, config: link.Config{Options: map[string]string{}}}
	take := func(key string) []string {
		defer delete(given, prefix+key)
		return given[prefix+key]
	}
	for _, key := range p.keys() {
		for _, value := range take(key) {
			if err := p.set(key, value, links); err != nil {
				return nil, fmt.Errorf("%s%w", prefix, err)
			}
		}
	}
	for _, key := range p.driver.Keys {
		for _, value := range take(key) {
			p.config.Options[key] = value
		}
	}
	return p, nil
}

func (p *portSpec) keys() []string {
	return append([]string{"addr", "link", "mtu", "vlan"}, p.driver.Keys...)
}

// set takes a key that every port has. Its errors start with the key.
func (p *portSpec) set(key, value string, links link.Drivers) error {
	switch key {
	case "addr":
		return p.addAddress(value)
	case "mtu":
		for mtu := ib.MTU256; mtu <= ib.MTU4096; mtu++ {
			if value == strconv.Itoa(mtu.Bytes()) {
				p.config.MTU = mtu
				return nil
			}
		}
		return fmt.Errorf("mtu is %q, and must be 256, 512, 1024, 2048 or 4096", value)
	case "vlan":
		const lastVLAN = 4094
		id, _ := strconv.Atoi(value) // what is no number is out of range
		if id < 1 || id > lastVLAN {
			return fmt.Errorf("vlan is %q, and must be from 1 to %d", value, lastVLAN)
		}
		p.vlan = roce.VLAN(id)
	case "link":
		name, argument, _ := strings.Cut(value, ":")
		driver, known := links[name]
		p.link, p.driver, p.config.Argument = value, driver, argument
		if !known && value != localLink {
			names := append([]string{localLink}, slices.Sorted(maps.Keys(links))...)
			return fmt.Errorf("link is %q, and the links here are %s", value, strings.Join(names, ", "))
		}
	}
	return nil
}

func (p *portSpec) addAddress(value string) error {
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
	}
	p.config.Addresses = append(p.config.Addresses, prefix)
	return nil
}
