//go:build linux

package abi

var _ = register(table{
	headers: []string{"rdma/rdma_user_ioctl_cmds.h", "rdma/ib_user_ioctl_cmds.h", "rdma/ib_user_ioctl_verbs.h"},
	layouts: []layout{
		mirrors[IoctlHeader]("ib_uverbs_ioctl_hdr"),
		mirrors[IoctlAttr]("ib_uverbs_attr"),
		mirrors[IoctlSGE]("ib_uverbs_sge"),
	},
	constants: map[string]uint64{
		"UVERBS_OBJECT_DEVICE":                         uint64(ObjectDevice),
		"UVERBS_OBJECT_MR":                             uint64(ObjectMR),
		"UVERBS_OBJECT_ASYNC_EVENT":                    uint64(ObjectAsyncEvent),
		"UVERBS_METHOD_INVOKE_WRITE":                   uint64(MethodInvokeWrite),
		"UVERBS_METHOD_GET_CONTEXT":                    uint64(MethodGetContext),
		"UVERBS_METHOD_ADVISE_MR":                      uint64(MethodAdviseMR),
		"UVERBS_METHOD_ASYNC_EVENT_ALLOC":              uint64(MethodAsyncEventAlloc),
		"UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS":     uint64(AttrContextVectors),
		"UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT":         uint64(AttrContextCoreSupport),
		"UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE":      uint64(AttrAsyncEventFD),
		"UVERBS_ATTR_ADVISE_MR_PD_HANDLE":              uint64(AttrAdvisePD),
		"UVERBS_ATTR_ADVISE_MR_ADVICE":                 uint64(AttrAdviseAdvice),
		"UVERBS_ATTR_ADVISE_MR_FLAGS":                  uint64(AttrAdviseFlags),
		"UVERBS_ATTR_ADVISE_MR_SGE_LIST":               uint64(AttrAdviseList),
		"UVERBS_ATTR_UHW_IN":                           uint64(AttrDriverIn),
		"UVERBS_ATTR_UHW_OUT":                          uint64(AttrDriverOut),
		"UVERBS_ATTR_F_MANDATORY":                      AttrMandatory,
		"UVERBS_ATTR_F_VALID_OUTPUT":                   AttrValidOutput,
		"IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS":    CoreOptionalAccess,
		"IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH":          uint64(AdvicePrefetch),
		"IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE":    uint64(AdvicePrefetchWrite),
		"IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT": uint64(AdvicePrefetchNoFault),
		"IB_UVERBS_ADVISE_MR_FLAG_FLUSH":               AdviseFlush,
	},
})
