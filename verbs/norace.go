//go:build !race

package verbs

func racePosted()    {}
func raceCompleted() {}
