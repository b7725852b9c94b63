//! The kernel's functions that lock, allocate, free and copy, in old and new kernels alike.

use super::item::Item;
use ptslice_decoder::Function;
use ptslice_kernel::roles::without_suffixes;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// One more of an item, of this kind.
    Counts(Item, &'static str),
    /// What it does counts for its caller, as with `kstrdup`.
    Wrapper,
    /// It stocks objects, which count when they are taken.
    Reserves,
}

/// Names are without leading underscores, the compiler's suffixes and `_noprof`.
#[rustfmt::skip]
const LOCKS: &[(&str, &str)] = &[
    ("spinlock", "raw_spin_lock raw_spin_lock_bh raw_spin_lock_irq raw_spin_lock_irqsave \
        raw_spin_lock_irq_disable raw_spin_lock_nested raw_spin_lock_nest_lock \
        raw_spin_lock_irqsave_nested rt_spin_lock rt_spin_lock_nested rt_spin_lock_nest_lock"),
    ("spinlock (try)", "raw_spin_trylock raw_spin_trylock_bh rt_spin_trylock rt_spin_trylock_bh"),
    ("rwlock read", "raw_read_lock raw_read_lock_bh raw_read_lock_irq raw_read_lock_irqsave rt_read_lock"),
    ("rwlock read (try)", "raw_read_trylock rt_read_trylock"),
    ("rwlock write", "raw_write_lock raw_write_lock_bh raw_write_lock_irq raw_write_lock_irqsave \
        raw_write_lock_nested rt_write_lock rt_write_lock_nested"),
    ("rwlock write (try)", "raw_write_trylock rt_write_trylock"),
    ("mutex", "mutex_lock mutex_lock_interruptible mutex_lock_killable mutex_lock_io mutex_lock_nested \
        mutex_lock_nest_lock mutex_lock_interruptible_nested mutex_lock_killable_nested \
        mutex_lock_io_nested ww_mutex_lock ww_mutex_lock_interruptible"),
    ("mutex (try)", "mutex_trylock mutex_trylock_nest_lock ww_mutex_trylock"),
    ("rt_mutex", "rt_mutex_lock rt_mutex_lock_interruptible rt_mutex_lock_killable \
        rt_mutex_lock_nested rt_mutex_lock_nest_lock"),
    ("rt_mutex (try)", "rt_mutex_trylock rt_mutex_futex_trylock"),
    ("rwsem read", "down_read down_read_interruptible down_read_killable down_read_nested \
        down_read_killable_nested down_read_non_owner ldsem_down_read ldsem_down_read_nested"),
    ("rwsem read (try)", "down_read_trylock ldsem_down_read_trylock"),
    ("rwsem write", "down_write down_write_killable down_write_nested down_write_killable_nested \
        down_write_nest_lock percpu_down_write ldsem_down_write ldsem_down_write_nested"),
    ("rwsem write (try)", "down_write_trylock ldsem_down_write_trylock"),
    ("semaphore", "down down_interruptible down_killable down_timeout"),
    ("semaphore (try)", "down_trylock"),
    ("socket", "lock_sock_nested lock_sock_fast"),
];

#[rustfmt::skip]
const ALLOCATORS: &[(&str, Size, &str)] = &[
    ("kmalloc", Size::Bytes(0), "kmalloc kmalloc_node kmalloc_flags kmalloc_nolock kmalloc_large \
        kmalloc_large_node kmalloc_track_caller kmalloc_node_track_caller kmalloc_order kmalloc_order_trace"),
    ("kmalloc", Size::Bytes(2), "kmalloc_cache kmalloc_trace kmem_cache_alloc_trace"),
    ("kmalloc", Size::Bytes(3), "kmalloc_cache_node kmalloc_node_trace kmem_cache_alloc_node_trace"),
    ("kvmalloc", Size::Bytes(0), "kvmalloc_node"),
    ("slab", Size::Object, "kmem_cache_alloc kmem_cache_alloc_lru kmem_cache_alloc_node \
        kmem_cache_alloc_from_sheaf"),
    ("slab (bulk)", Size::Objects(2), "kmem_cache_alloc_bulk"),
    ("pages", Size::Order(1), "alloc_pages alloc_pages_current alloc_pages_nodemask alloc_pages_mpol \
        alloc_pages_vma alloc_frozen_pages folio_alloc folio_alloc_mpol vma_alloc_folio get_free_pages"),
    // Kernels differ in the arguments of these.
    ("pages", Size::Unknown, "alloc_pages_nolock alloc_frozen_pages_nolock alloc_contig_pages \
        alloc_contig_frozen_pages"),
    ("pages (bulk)", Size::Unknown, "alloc_pages_bulk alloc_pages_bulk_mempolicy \
        alloc_pages_bulk_array_mempolicy"),
    ("page fragment", Size::IntBytes(1), "page_frag_alloc page_frag_alloc_align"),
    ("vmalloc", Size::Bytes(0), "vmalloc vzalloc vmalloc_node vzalloc_node vmalloc_node_range vmalloc_user \
        vmalloc_huge vmalloc_huge_node vmalloc_32 vmalloc_32_user"),
    ("percpu", Size::Bytes(0), "pcpu_alloc alloc_percpu alloc_percpu_gfp"),
];

#[rustfmt::skip]
const FREES: &[(&str, &str)] = &[
    ("kfree", "kfree kfree_nolock"),
    ("kvfree", "kvfree kvfree_atomic"),
    ("kfree_rcu", "kvfree_call_rcu kfree_call_rcu kfree_call_rcu_nolock"),
    ("slab", "kmem_cache_free"),
    ("slab (bulk)", "kmem_cache_free_bulk"),
    // The better known functions may only drop a reference, or be given an empty list.
    ("pages", "free_pages_ok free_frozen_pages free_frozen_page_commit free_unref_page \
        free_unref_page_commit free_one_page"),
    ("page fragment", "page_frag_free"),
    ("vfree", "vfree vfree_atomic"),
    ("percpu", "free_percpu"),
];

/// Other copies are found by their STAC. These are known on a CPU without SMAP too.
#[rustfmt::skip]
const USER_COPIES: &[(&str, &str)] = &[
    ("from user", "copy_from_user get_user_1 get_user_2 get_user_4 get_user_8 get_user_nocheck_1 \
        get_user_nocheck_2 get_user_nocheck_4 get_user_nocheck_8 strncpy_from_user strnlen_user \
        csum_and_copy_from_user"),
    ("to user", "copy_to_user put_user_1 put_user_2 put_user_4 put_user_8 put_user_nocheck_1 \
        put_user_nocheck_2 put_user_nocheck_4 put_user_nocheck_8 csum_and_copy_to_user"),
];

const RESERVES: &str = "kmem_cache_prefill_sheaf kmem_cache_refill_sheaf kmem_cache_return_sheaf";

const WRAPPERS: &str = "kzalloc kmemdup kmemdup_nul kmemdup_array kvmemdup kstrdup kstrndup \
    kstrdup_const kasprintf kvasprintf memdup_user memdup_user_nul vmemdup_user strndup_user \
    krealloc krealloc_node_align kvrealloc kvrealloc_node_align vcalloc vmalloc_array \
    get_zeroed_page alloc_pages_exact alloc_pages_node mempool_alloc mempool_alloc_slab \
    kfree_const kfree_sensitive kvfree_sensitive mempool_free mempool_free_slab \
    free_pages free_pages_exact free_pages_nolock free_frozen_pages_nolock free_pages_bulk \
    free_unref_folios free_unref_page_list folio_put folios_put_refs \
    rtnl_lock rtnl_lock_killable rtnl_lock_interruptible rtnl_trylock \
    raw_spin_rq_lock_nested raw_spin_rq_lock_irqsave raw_spin_rq_trylock \
    atomic_dec_and_lock atomic_dec_and_lock_irqsave refcount_dec_and_lock \
    refcount_dec_and_lock_irqsave refcount_dec_and_mutex_lock copy_to_iter copy_from_iter";

/// It also moves pages that are free already.
const NOT_A_FREE: &str = "__free_one_page";

/// Where an allocator is told how much is wanted. Arguments count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Bytes(usize),
    /// The same in an `unsigned int`.
    IntBytes(usize),
    /// Two to the power of this argument, in pages.
    Order(usize),
    /// One object of the cache that the first argument points to.
    Object,
    /// As many of them as this argument says.
    Objects(usize),
    Unknown,
}

static SERVICES: LazyLock<FxHashMap<&str, Service>> = LazyLock::new(|| {
    let mut services = FxHashMap::default();
    let mut add = |names: &'static str, service| {
        services.extend(names.split_whitespace().map(|name| (name, service)));
    };
    for (item, table) in
        [(Item::Locks, LOCKS), (Item::Frees, FREES), (Item::UserCopies, USER_COPIES)]
    {
        table.iter().for_each(|&(kind, names)| add(names, Service::Counts(item, kind)));
    }
    for &(kind, _, names) in ALLOCATORS {
        add(names, Service::Counts(Item::Allocations, kind));
    }
    add(WRAPPERS, Service::Wrapper);
    add(RESERVES, Service::Reserves);
    services
});

impl Service {
    /// A module or a program may use the same names for something else.
    pub fn of(function: &Function) -> Option<Self> {
        if function.module.is_some() || without_suffixes(&function.name) == NOT_A_FREE {
            return None;
        }
        SERVICES.get(plain(&function.name)).copied()
    }
}

impl Size {
    pub fn of(allocator: &Function) -> Self {
        let name = plain(&allocator.name);
        let has_it = |names: &str| names.split_whitespace().any(|known| known == name);
        ALLOCATORS.iter().find(|row| has_it(row.2)).map_or(Self::Unknown, |row| row.1)
    }
}

fn plain(name: &str) -> &str {
    without_suffixes(name).trim_start_matches('_').trim_end_matches("_noprof")
}
