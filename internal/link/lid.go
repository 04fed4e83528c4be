package link

// MaxLMC is the most path bits that a LID can have.
const MaxLMC = 7

// MaxInfiniBandPorts is how many ports of a daemon can have LIDs.
const MaxInfiniBandPorts = 1<<MaxLMC - 1

// AssignLID makes the port the nth InfiniBand port of its daemon, counted from 1, with 2^lmc LIDs.
func (p *Port) AssignLID(n int, lmc uint8) {
	p.LID, p.LMC = uint16(n), lmc
	if lmc > 0 {
		p.LID <<= MaxLMC
	}
}

// PathBits returns the low bits of a LID, as many as the port's LMC says.
func (p *Port) PathBits(lid uint16) uint8 { return uint8(lid & (1<<p.LMC - 1)) }
