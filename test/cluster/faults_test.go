//go:build linux

package cluster_test

import "testing"

// counting lets a script count the IP packets that reach a host, which the kernel does before ping returns.
const counting = `echoes() { rxed on $1 awk '/^Icmp: [0-9]/ {print $2}' /proc/net/snmp; }
passes() {
	before=$(echoes $2)
	rxed on $1 ping -c 1 -W 0.05 $2 >/dev/null || :
	if [ $(echoes $2) != $before ]; then printf '%s>%s ' $1 $2; fi
}
survey() { passes host1 host2; passes host2 host1; passes host2 host3; passes host1 host3; echo; }
`

func TestRulesCutIP(t *testing.T) {
	r := script(newHost(t), counting+`survey
	for rule in partition=host1-host2,from=host1 isolate=host2; do
		rxed fault remove --all >/dev/null
		rxed fault add $rule >/dev/null
		survey
	done
	ssh host2 true 2>/dev/null || echo $?
	rxed fault remove --all >/dev/null
	survey`, "--hosts", "3", "--fault", "partition=host1+host2-host3", "--quiet").Check()
	r.MustPrint(lines("host1>host2 host2>host1 ", "host2>host1 host2>host3 host1>host3 ", "host1>host3 ", "255",
		"host1>host2 host2>host1 host2>host3 host1>host3 "))
}

func TestPartitionFailsRDMAAndIsNoMistake(t *testing.T) {
	script(newHost(t), `rxed on host2 rping -s -p 7471 >/dev/null 2>&1 &
	await 'listening host2 7471'
	rping -c -a host2 -p 7471 -v >pings 2>&1 &
	await 'test -s pings'
	rxed fault add partition=host1-host2 >/dev/null
	await 'rxed status | grep -q retry_exc_err'
	rxed fault add timescale=100 >/dev/null
	! rping -c -a host2 -p 7471 2>/dev/null`, "--fail-on", "error").
		Result().MustSucceed().MustMatch(`host\d pid \d+ rxe0 QP .* a fault rule has cut the way .*\[injected\]`,
		`10.47.91.2:7471 is unreachable: a fault rule`)
}

func TestCrashSaysNoGoodbye(t *testing.T) {
	// ibv_rc_pingpong's server holds a TCP connection until its client has spoken, which this one never does.
	r := script(newHost(t), `ssh -f host2 'setsid sh -c "echo \$\$ >pid; exec ibv_rc_pingpong -g 1" >/dev/null'
	await 'ssh host2 ss -Hltn | grep -q 18515'
	bash -c 'exec 3<>/dev/tcp/host2/18515; until test -e go; do sleep 0.02; done; echo >&3; cat <&3 2>&1' >ending &
	await 'ss -Htn | grep -q ESTAB'
	life=$(ssh host2 cat /proc/sys/kernel/random/boot_id)
	crash=$(rxed fault add crash=host2)
	await '! test -e /proc/$(cat pid)'
	rxed on host2 true 2>&1 | grep -o 'has crashed'
	rxed fault remove $crash >/dev/null
	ss -Htn | cut -d' ' -f1
	touch go
	wait $! || grep -o 'reset by peer' ending
	test $life != $(ssh host2 cat /proc/sys/kernel/random/boot_id)
	rxed on host2 rping -s -p 7471 -C 1 2>/dev/null &
	await 'listening host2 7471'
	rping -c -a host2 -p 7471 -C 1 2>/dev/null`).Check()
	r.MustPrint(lines("has crashed", "ESTAB", "reset by peer"))
}
