//! Which functions tell what a call did, and which only tell what state the machine was in.

use crate::pattern::Patterns;
use crate::roles::without_suffixes;
use std::sync::LazyLock;

/// What it says about a call that a function ran. Each of the last three natures holds for all
/// that the function calls too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// It is a part of what the call does.
    Behaviour,
    /// The same, and what it finds depends on how far another task has got.
    Exchange,
    /// The call decides how often it runs, but it serves every kind of work alike.
    Utility,
    /// How long it runs depends in part on where ASLR has put the mappings.
    PageTables,
    /// Caches, clocks or other tasks decide whether it runs and for how long.
    Incidental,
}

/// The first list that fits counts.
const RULES: &[(Nature, &str)] = &[
    (Nature::Incidental, ALLOCATORS_SLOW_PATHS),
    (Nature::Incidental, BATCHED_COUNTERS),
    (Nature::Incidental, SCHEDULING),
    (Nature::Incidental, CONTENTION),
    (Nature::Incidental, DEFERRED_WORK),
    (Nature::Incidental, CLOCKS_AND_ENTROPY),
    (Nature::PageTables, PAGE_TABLES),
    (Nature::Utility, ALLOCATORS),
    (Nature::Utility, LOCKS),
    (Nature::Utility, CONTAINERS),
    (Nature::Utility, STRINGS_AND_COPIES),
    (Nature::Exchange, EXCHANGES),
];

const ALLOCATORS_SLOW_PATHS: &str = "__pcs_replace_* ___slab_alloc __slab_alloc __slab_free \
    __kfree_rcu_sheaf __refill_objects* refill_sheaf* barn_* \
    rmqueue_bulk rmqueue_buddy free_pcppages_bulk free_one_page \
    __alloc_pages_slowpath pcpu_alloc_area pcpu_free_area __vmalloc_node* find_vm_area vfree \
    radix_tree_node_alloc skb_page_frag_refill __sk_mem_schedule __sk_mem_reclaim";

const BATCHED_COUNTERS: &str = "try_charge_memcg refill_stock *refill_obj_stock drain_obj_stock* \
    obj_cgroup_charge_pages obj_cgroup_uncharge_pages *mod_memcg_* *mod_node_page_state \
    mod_objcg_* css_rstat_updated cgroup_rstat_updated percpu_counter_add_batch";

const PAGE_TABLES: &str = "__pte_alloc pte_alloc_one __pmd_alloc __pud_alloc __p4d_alloc \
    copy_page_range free_pgd_range";

const SCHEDULING: &str = "schedule schedule_timeout* schedule_hrtimeout* io_schedule* \
    preempt_schedule* __cond_resched try_to_wake_up wake_up_* __wake_up* prepare_to_wait* \
    init_wait_entry finish_wait task_sched_runtime restore_fpregs_from_fpstate switch_fpu_return \
    __rseq_handle_* rseq_slowpath_*";

const CONTENTION: &str = "*lock_slowpath rwsem_down_read_slowpath rwsem_down_write_slowpath \
    rwsem_wake __lock_sock";

const DEFERRED_WORK: &str = "do_softirq __release_sock tcp_release_cb skb_attempt_defer_free \
    rcu_read_unlock_special call_rcu __call_rcu_common folio_batch_move_lru lru_add_drain*";

/// A file's times are written only when the clock has moved on.
const CLOCKS_AND_ENTROPY: &str = "ktime_get* current_time inode_set_ctime_current touch_atime \
    file_update_time* hrtimer_* mod_timer sk_reset_timer _get_random_bytes crng_make_state \
    add_device_randomness";

const ALLOCATORS: &str = "kmem_cache_* kmalloc* __kmalloc* __kvmalloc* kfree kvfree* *alloc_pages* \
    *folio_alloc* *_free_pages free_pages __folio_put folios_put* release_pages pcpu_alloc* \
    free_percpu *mem_cgroup* *memcg*";

const LOCKS: &str = "_raw_* mutex_* down_read* down_write* up_read up_write __rcu_read_* lockref_* \
    __local_bh_* refcount_*";

const CONTAINERS: &str = "__list_* rb_* __rb_* xa_* __xa_* xas_* mas_* mt_* mtree_* idr_* ida_* \
    *radix_tree* _find_* __bitmap_*";

const STRINGS_AND_COPIES: &str = "memcpy* __memcpy* memmove __memmove memset* __memset* memcmp \
    memchr* strlen strnlen strcmp strncmp strchr* strrchr strcpy *strscpy rep_movs_* rep_stos_* \
    _copy_to_user _copy_from_user __check_object_size get_random_u* *printf";

const EXCHANGES: &str = "sock_* inet_* inet6_* unix_* tcp_* udp_* pipe_* anon_pipe_* do_futex \
    futex_wait* futex_wake* do_wait do_sys_poll do_select do_epoll_wait n_tty_* eventfd_*";

static PATTERNS: LazyLock<Patterns<Nature>> = LazyLock::new(|| Patterns::new(RULES));

impl Nature {
    pub fn of(function: &str) -> Self {
        PATTERNS.meanings(without_suffixes(function)).next().unwrap_or(Self::Behaviour)
    }
}
