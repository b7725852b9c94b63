/* The key retention service. */
#include <linux/keyctl.h>

static long new_key(void) {
    return MUST(syscall(SYS_add_key, "user", "name", "secret", 6, KEY_SPEC_PROCESS_KEYRING));
}

CASE(key_revoked, EKEYREVOKED, "key_validate", "key.flags") {
    long key = new_key();
    MUST(syscall(SYS_keyctl, KEYCTL_REVOKE, key));
    FAIL(keyctl, KEYCTL_UPDATE, key, "x", 1);
}

CASE(key_not_writable, EACCES, "key_task_permission", "key.perm") {
    long key = new_key();
    MUST(syscall(SYS_keyctl, KEYCTL_SETPERM, key, 0x0b000000));
    FAIL(keyctl, KEYCTL_UPDATE, key, "x", 1);
}

CASE(key_past_quota, EDQUOT, "key_payload_reserve", "global:key_quota_maxbytes") {
    become_nobody();
    FAIL(add_key, "user", "name", buffer, 30000, KEY_SPEC_PROCESS_KEYRING);
}

CASE(key_is_no_ring, ENOTDIR, "keyring_clear", "key.type|keyring_index_key.type") { FAIL(keyctl, KEYCTL_CLEAR, new_key()); }
