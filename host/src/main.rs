mod allocator;

#[global_allocator]
static ALLOCATOR: allocator::Recycling = allocator::Recycling;

fn main() -> std::process::ExitCode {
    outbound::main()
}
