package objects

import "slices"

// Verb is a request of a program, whichever kernel interface carries it.
type Verb uint8

// The verbs.
const (
	VerbOpenDevice Verb = iota
	VerbAllocAsyncEvents
	VerbQueryDevice
	VerbQueryPort
	VerbAllocPD
	VerbDeallocPD
	VerbCreateAH
	VerbDestroyAH
	VerbRegMR
	VerbReregMR
	VerbDeregMR
	VerbAdviseMR
	VerbAllocMW
	VerbDeallocMW
	VerbCreateCompChannel
	VerbCreateCQ
	VerbResizeCQ
	VerbModifyCQ
	VerbDestroyCQ
	VerbReqNotifyCQ
	VerbCreateQP
	VerbOpenQP
	VerbQueryQP
	VerbModifyQP
	VerbDestroyQP
	VerbPostSend
	VerbAttachMcast
	VerbDetachMcast
	VerbCreateFlow
	VerbDestroyFlow
	VerbCreateSRQ
	VerbModifySRQ
	VerbQuerySRQ
	VerbDestroySRQ
	VerbOpenXRCD
	VerbCloseXRCD
	numVerbs
)

var verbs = [numVerbs]struct {
	name string
	// survives says that the verb still works on a failed device.
	survives bool
}{
	VerbOpenDevice:        {"open_device", false},
	VerbAllocAsyncEvents:  {"open_device", true},
	VerbQueryDevice:       {"query_device", true},
	VerbQueryPort:         {"query_port", true},
	VerbAllocPD:           {"alloc_pd", false},
	VerbDeallocPD:         {"dealloc_pd", true},
	VerbCreateAH:          {"create_ah", false},
	VerbDestroyAH:         {"destroy_ah", true},
	VerbRegMR:             {"reg_mr", false},
	VerbReregMR:           {"rereg_mr", false},
	VerbDeregMR:           {"dereg_mr", true},
	VerbAdviseMR:          {"advise_mr", false},
	VerbAllocMW:           {"alloc_mw", false},
	VerbDeallocMW:         {"dealloc_mw", true},
	VerbCreateCompChannel: {"create_comp_channel", false},
	VerbCreateCQ:          {"create_cq", false},
	VerbResizeCQ:          {"resize_cq", false},
	VerbModifyCQ:          {"modify_cq", false},
	VerbDestroyCQ:         {"destroy_cq", true},
	VerbReqNotifyCQ:       {"req_notify_cq", true},
	VerbCreateQP:          {"create_qp", false},
	VerbOpenQP:            {"open_qp", false},
	VerbQueryQP:           {"query_qp", true},
	VerbModifyQP:          {"modify_qp", false},
	VerbDestroyQP:         {"destroy_qp", true},
	VerbPostSend:          {"post_send", true},
	VerbAttachMcast:       {"attach_mcast", false},
	VerbDetachMcast:       {"detach_mcast", true},
	VerbCreateFlow:        {"create_flow", false},
	VerbDestroyFlow:       {"destroy_flow", true},
	VerbCreateSRQ:         {"create_srq", false},
	VerbModifySRQ:         {"modify_srq", false},
	VerbQuerySRQ:          {"query_srq", true},
	VerbDestroySRQ:        {"destroy_srq", true},
	VerbOpenXRCD:          {"open_xrcd", false},
	VerbCloseXRCD:         {"close_xrcd", true},
}

// String returns the name of libibverbs' function, without its prefix.
func (v Verb) String() string { return verbs[v].name }

func (v Verb) survivesFailure() bool { return verbs[v].survives }

// takesFaults is false for posts, most of which never become a request, and for the second half of an open.
func (v Verb) takesFaults() bool { return v != VerbPostSend && v != VerbAllocAsyncEvents }

// FaultableVerbs returns the names of the verbs that a fault rule can fail, sorted.
func FaultableVerbs() (names []string) {
	for v := range numVerbs {
		if v.takesFaults() {
			names = append(names, v.String())
		}
	}
	slices.Sort(names)
	return names
}
