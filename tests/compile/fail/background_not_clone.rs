use cache_runtime::cached;

trait Store {
    fn get(&self) -> u32;
}

struct Ticket(u32);

impl Ticket {
    #[cached(strategy = "logical_expire", skip(self))]
    async fn number(&self) -> u32 {
        self.0
    }
}

#[cached(strategy = "logical_expire", skip(store))]
async fn object(store: &(dyn Store + Sync)) -> u32 {
    store.get()
}

#[cached(strategy = "never_expire", skip(ticket), entry = consumed_entry)]
async fn consumed(ticket: Ticket) -> u32 {
    ticket.0
}

fn main() {}
