use super::*;

#[test]
fn a_short_name_has_no_types() {
    for (long, short) in [
        ("ProcSleep", "ProcSleep"),
        (
            "db::Impl::Delay(unsigned long, db::Options const&) const",
            "db::Impl::Delay",
        ),
        (
            "void db::(anonymous namespace)::run<std::pair<int, int> >(int) [clone .cold]",
            "db::run",
        ),
        (
            "db::Impl::Get(int)::{lambda()#1}::operator()() const",
            "db::Impl::Get::{lambda#1}::operator()",
        ),
        ("db::Key::operator<(db::Key const&)", "db::Key::operator<"),
        ("db::Key::~Key()", "db::Key::~Key"),
        ("<std::time::Instant>::now", "std::time::Instant::now"),
        (
            "<app::Scan<u8> as core::iter::Iterator>::next",
            "app::Scan::next",
        ),
        (
            "app::run::<fn() -> u8>::{closure#0}",
            "app::run::{closure#0}",
        ),
        ("void org.app.Index.merge(int, long)", "org.app.Index.merge"),
        ("py::<module>:/srv/app.py", "py::<module>:/srv/app.py"),
        ("JS:*churn [eval]:2:23", "JS:*churn [eval]:2:23"),
        ("main.(*Server).Serve", "main.(*Server).Serve"),
        ("[libfoo.so]", "[libfoo.so]"),
        ("<>", "<>"),
    ] {
        assert_eq!(short_name(&Name::new(long)), short);
    }
}

/// Each line has what the demangler prints for a symbol, and the function's name in its source.
const FORMS: &str = r#"
{virtual override thunk({offset(-88)}, node::LibuvStreamWrap::DoTryWrite(uv_buf_t**, unsigned long*))} | node::LibuvStreamWrap::DoTryWrite
{virtual override thunk({virtual offset(0, -24)}, db::V::~V())} | db::V::~V
{virtual override thunk({virtual offset(0, -32)}, {virtual offset(0, -24)}, db::V::copy())} | db::V::copy
{virtual override thunk({offset(-16)}, db::C::put(int, char))} [clone .cold] | db::C::put
transaction clone for operator new(unsigned long) | operator new
non-transaction clone for db::run(int) | db::run
TLS wrapper function for db::cache[abi:cxx11] | db::cache
TLS init function for cache | cache
invocation function for block in db::run(int) | db::run
global constructors keyed to db::run(int) | db::run
db::run(int) [clone .isra.0] [clone .cold] | db::run
LWLockAcquire.part.0.cold | LWLockAcquire
ProcSleep.llvm.1234567890123 | ProcSleep
main.init.0 | main.init.0
db::K::name[abi:cxx11]() const | db::K::name
db::O::{unnamed type#1}::run() | db::O::{unnamed type#1}::run
auto db::f(int)::{lambda(auto:1)#1}::operator()<int>(int) const::{lambda()#2}::operator()() const | db::f::{lambda#1}::operator()::{lambda#2}::operator()
db::f()::{lambda(int(int))#1}::operator() const | db::f::{lambda#1}::operator()
db::K::operator delete[](void*) | db::K::operator delete[]
db::K::operator char const*() const | db::K::operator char const*
db::K::operator std::vector<int, std::allocator<int> >() const | db::K::operator std::vector
db::K::operator/=(int) | db::K::operator/=
db::K::operator->*(int) | db::K::operator->*
void db::K::operator><int>(int) | db::K::operator>
void db::K::operator<< <int>(int) | db::K::operator<<
db::operator_kb::operator ""(unsigned long long) | db::operator""_kb
db::K::my_operator() | db::K::my_operator
db::K::get() && | db::K::get
db::K::get() const volatile | db::K::get
db::K* const& find<int>(int) | find
void constant::fold<int>(int) | constant::fold
void (*)(int) db::handler<int>(int) | db::handler
decltype ({parm#1}<{parm#2}) db::less<int>(int, int) | db::less
db::I<(2)<<(1)> db::shift<2>(db::I<2>) | db::shift
db::I<((2)>(1))> db::big<2>(db::I<2>) | db::big
void db::call<&db::K::operator/(int)>() | db::call
void db::call<&void db::K::operator< <int>(int)>() | db::call
"#;

#[test]
fn every_form_of_a_cpp_symbol_gives_its_functions_name() {
    let forms = FORMS.trim().lines().map(|it| it.split_once(" | ").unwrap());
    let named = forms.map(|(long, short)| (short_name(&Name::new(long)), short));
    assert_eq!(
        Vec::from_iter(named.filter(|(got, short)| got != short)),
        []
    );
}

#[test]
fn any_part_of_a_symbol_has_a_name() {
    for form in FORMS.trim().lines().map(|it| it.replace("db", "é")) {
        for (at, _) in form.char_indices().skip(1) {
            let (start, end) = form.split_at(at);
            for part in [start, end] {
                assert_ne!(short_name(&Name::new(part)), "", "{part}");
            }
        }
    }
}
