package cluster

import (
	"errors"
	"fmt"
	"strings"
)

// SSH is the name under which rxed stands in for ssh.
const SSH = "ssh"

// The options of OpenSSH, by what becomes of them.
const (
	ignoredFlags   = "1246AaCgKkMqTtvXxYy"
	ignoredOptions = "BbcEeFIilmoPpS"
)

// ParseSSH turns the arguments of ssh into a command for a shell. Options about the connection are ignored,
// and those that would forward something are refused.
func ParseSSH(args []string, shell string) (Command, error) {
	c := Command{Path: shell, Argv: []string{shell}, Remote: true}
	named, optionsEnded := false, false
	for ; len(args) > 0; args = args[1:] {
		word := args[0]
		if !optionsEnded && word == "--" {
			optionsEnded = true
			continue
		}
		if !optionsEnded && len(word) > 1 && word[0] == '-' {
			takesNext, err := c.takeOptions(word[1:])
			switch {
			case err != nil:
				return c, err
			case takesNext && len(args) == 1:
				return c, fmt.Errorf("ssh %s needs a value", word)
			case takesNext:
				args = args[1:]
			}
			continue
		}
		if named {
			c.Argv = append(c.Argv, "-c", strings.Join(args, " "))
			break
		}
		c.Host, named = word[strings.LastIndexByte(word, '@')+1:], true
	}
	if !named {
		return c, errors.New("ssh needs a host, as in: ssh host2 hostname")
	}
	return c, nil
}

// takeOptions reads the letters of one word, and reports whether the next word is the last one's value.
func (c *Command) takeOptions(letters string) (takesNext bool, err error) {
	for i, letter := range letters {
		switch {
		case letter == 'n':
			c.NoInput = true
		case letter == 'f':
			c.NoInput, c.Detached = true, true
		case strings.ContainsRune(ignoredOptions, letter):
			return i == len(letters)-1, nil
		case !strings.ContainsRune(ignoredFlags, letter):
			return false, fmt.Errorf("in a cluster, ssh only runs commands, and has no option -%c", letter)
		}
	}
	return false, nil
}
