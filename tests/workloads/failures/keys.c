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

static long new_keyring(const char *name) {
    return MUST(syscall(SYS_add_key, "keyring", name, NULL, 0, KEY_SPEC_PROCESS_KEYRING));
}

CASE(key_of_unknown_type, ENODEV, "__key_create_or_update", "user|key_type.name|key_type.link|global:key_types_list") {
    FAIL(add_key, "absent", "name", "x", 1, KEY_SPEC_PROCESS_KEYRING);
}

CASE(key_not_in_ring, ENOENT, "__key_unlink_begin key_unlink", "key.keys|assoc_array.root") { FAIL(keyctl, KEYCTL_UNLINK, new_key(), new_keyring("empty")); }
